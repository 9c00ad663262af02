// All that a processor sees: a program at every address below 0x100, two inputs, and a word for the result.
module program_memory (
    input  wire        clk,
    input  wire [31:0] secret, known,
    input  wire [31:0] fetch_address, data_address, written,
    input  wire        write,
    output reg  [31:0] instruction,
    output wire [31:0] data,
    output reg  [31:0] result = 0,
    output reg         done = 0
);
    always @*
        case (fetch_address[5:2])
            0: instruction = 32'h10002083;  // lw   x1, 0x100(x0)
            1: instruction = 32'h10402103;  // lw   x2, 0x104(x0)
            2: instruction = 32'h00300193;  // li   x3, 3
            3: instruction = 32'h00110133;  // add  x2, x2, x1
            4: instruction = 32'h00515213;  // srli x4, x2, 5
            5: instruction = 32'h00414133;  // xor  x2, x2, x4
            6: instruction = 32'hfff18193;  // addi x3, x3, -1
            7: instruction = 32'hfe0198e3;  // bnez x3, to the add
            8: instruction = 32'h10202423;  // sw   x2, 0x108(x0)
            default: instruction = 32'h0000006f;  // j .
        endcase
    assign data = data_address[2] ? known : secret;
    always @(posedge clk) if (write && data_address == 32'h108) {done, result} <= {1'b1, written};
endmodule
