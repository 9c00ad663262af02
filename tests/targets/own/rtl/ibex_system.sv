// Ibex leaves its primitives to the technology; these are its generic ones.
module prim_clock_gating (input clk_i, en_i, test_en_i, output logic clk_o);
    prim_generic_clock_gating generic (.*);
endmodule

module prim_buf #(parameter int Width = 1) (input [Width-1:0] in_i, output logic [Width-1:0] out_o);
    prim_generic_buf #(Width) generic (.*);
endmodule

module ibex_system (
    input  logic        clk, rst_n, run,
    input  logic [31:0] secret, known,
    output logic [31:0] result, fetch_address, data_address, written,
    output logic        done, asleep, fetch, access, double_fault,
    output ibex_pkg::crash_dump_t dump
);
    logic [31:0] instruction, data, instruction_q, data_q;
    logic write, fetch_q, access_q;
    always_ff @(posedge clk) {instruction_q, data_q, fetch_q, access_q} <= {instruction, data, fetch, access};

    // Without ICacheScramble, Ibex initialises a variable from signals, which no synthesis can do.
    ibex_top #(.RV32E(1), .ICacheScramble(1), .RV32M(ibex_pkg::RV32MNone)) cpu (
        .clk_i(clk), .rst_ni(rst_n), .test_en_i(1'b0), .ram_cfg_i('0), .hart_id_i('0), .boot_addr_i('0),
        .instr_req_o(fetch), .instr_gnt_i(fetch), .instr_rvalid_i(fetch_q), .instr_addr_o(fetch_address),
        .instr_rdata_i(instruction_q), .instr_rdata_intg_i('0), .instr_err_i(1'b0),
        .data_req_o(access), .data_gnt_i(access), .data_rvalid_i(access_q), .data_we_o(write), .data_be_o(),
        .data_addr_o(data_address), .data_wdata_o(written), .data_wdata_intg_o(), .data_rdata_i(data_q),
        .data_rdata_intg_i('0), .data_err_i(1'b0),
        .irq_software_i(1'b0), .irq_timer_i(1'b0), .irq_external_i(1'b0), .irq_fast_i('0), .irq_nm_i(1'b0),
        .scramble_key_valid_i(1'b0), .scramble_key_i('0), .scramble_nonce_i('0), .scramble_req_o(),
        .debug_req_i(1'b0), .crash_dump_o(dump), .double_fault_seen_o(double_fault),
        .fetch_enable_i(run ? ibex_pkg::IbexMuBiOn : ibex_pkg::IbexMuBiOff),
        .alert_minor_o(), .alert_major_internal_o(), .alert_major_bus_o(), .core_sleep_o(asleep),
        .scan_rst_ni(1'b1)
    );
    program_memory memory (.write(access && write), .*);
endmodule
