module picorv32_system (
    input  wire        clk, rst_n, run,
    input  wire [31:0] secret, known,
    output wire [31:0] result, address, written,
    output wire        done, trap, valid
);
    wire [31:0] instruction, data;
    wire [3:0] strobes;
    picorv32 #(.ENABLE_COUNTERS(0)) cpu (
        .clk(clk), .resetn(rst_n), .trap(trap), .mem_valid(valid), .mem_ready(run), .mem_addr(address),
        .mem_wdata(written), .mem_wstrb(strobes), .mem_rdata(address[8] ? data : instruction),
        .pcpi_wr(1'b0), .pcpi_rd(32'b0), .pcpi_wait(1'b0), .pcpi_ready(1'b0), .irq(32'b0)
    );
    program_memory memory (
        clk, secret, known, address, address, written, valid && strobes != 0, instruction, data, result, done
    );
endmodule
