// A starter: four rounds of add, rotate and xor. It is no cipher; put your own core in its place.
module mixer #(
    // Keeps a second copy of every register, and raises the alarm when the two differ.
    parameter DUPLICATE = 0
) (
    input  wire        clk,
    input  wire        rst_n,
    input  wire        start,
    input  wire [31:0] key,
    input  wire [31:0] data,
    output wire [31:0] result,
    output wire        done,
    output wire        alarm
);
    reg [31:0] state, state_copy;
    reg [4:0] round, round_copy;  // one bit is high while it works

    wire [31:0] sum = state + key;
    wire [31:0] next_state = start ? data : |round[3:0] ? {sum[24:0], sum[31:25]} ^ state : state;
    wire [4:0] next_round = rst_n ? {round[3:0], start} : 0;

    always @(posedge clk) begin
        {state, round} <= {next_state, next_round};
        {state_copy, round_copy} <= {next_state, next_round};
    end

    assign result = state;
    assign done = round[4];
    assign alarm = DUPLICATE && {state, round} != {state_copy, round_copy};
endmodule
