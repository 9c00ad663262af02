// c0 ^ c1 = (a0 ^ a1) & (b0 ^ b1), by domain-oriented masking (Gross, Mangard and Korak, 2016).
module masked_and #(
    parameter int WIDTH = 8,
    // The mistake: it saves fresh bits by refreshing with a mask that b already has.
    parameter bit REUSE_MASK = 0
) (
    input  logic             clk,
    input  logic [WIDTH-1:0] a0, a1, b0, b1,
    input  logic [WIDTH-1:0] fresh,
    output logic [WIDTH-1:0] c0, c1
);
    logic [WIDTH-1:0] mask, inner0, inner1, cross01, cross10;
    assign mask = REUSE_MASK ? b0 : fresh;

    always_ff @(posedge clk) begin
        inner0 <= a0 & b0;
        inner1 <= a1 & b1;
        cross01 <= (a0 & b1) ^ mask;
        cross10 <= (a1 & b0) ^ mask;
    end

    assign c0 = inner0 ^ cross01;
    assign c1 = inner1 ^ cross10;
endmodule
