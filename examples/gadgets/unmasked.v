// c = a & b, with nothing to hide a or b.
module unmasked_and (
    input  wire       clk,
    input  wire [7:0] a, b,
    output reg  [7:0] c
);
    always @(posedge clk) c <= a & b;
endmodule
