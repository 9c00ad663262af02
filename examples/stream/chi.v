// Keccak's chi on a stream of 5-bit rows, in two shares with domain-oriented masking. Share 0 is the low half.
module chi (
    input  wire       clk,
    input  wire       rst,
    input  wire [4:0] random,
    input  wire [9:0] in_data,
    input  wire       in_valid,
    output wire       in_ready,
    output wire [9:0] out_data,
    output reg        out_valid,
    input  wire       out_ready
);
    function [4:0] next(input [4:0] row);
        next = {row[0], row[4:1]};
    endfunction

    wire [4:0] a = in_data[4:0], b = in_data[9:5];
    reg [4:0] inner0, inner1, cross01, cross10;
    assign in_ready = !out_valid || out_ready;
    assign out_data = {inner1 ^ cross10, inner0 ^ cross01};

    always @(posedge clk) begin
        if (in_ready) out_valid <= in_valid;
        if (rst) out_valid <= 0;
        if (in_valid && in_ready) begin
            inner0 <= a ^ (~next(a) & next(next(a)));
            inner1 <= b ^ (next(b) & next(next(b)));
            cross01 <= (~next(a) & next(next(b))) ^ random;
            cross10 <= (next(b) & next(next(a))) ^ random;
        end
    end
endmodule
