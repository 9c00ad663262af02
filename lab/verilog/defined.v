// Replacements for cells of Yosys, where it would take an x for any value that suits it.

// By zero, a quotient and a remainder are x, and so zero.
(* techmap_celltype = "$div $mod" *)
module division (A, B, Y);
    parameter A_SIGNED = 0, B_SIGNED = 0, A_WIDTH = 1, B_WIDTH = 1, Y_WIDTH = 1, _TECHMAP_CELLTYPE_ = "";
    input [A_WIDTH-1:0] A;
    input [B_WIDTH-1:0] B;
    output [Y_WIDTH-1:0] Y;
    wire [Y_WIDTH-1:0] result;
    generate
        if (_TECHMAP_CELLTYPE_ == "$div" && A_SIGNED) assign result = $signed(A) / $signed(B);
        else if (_TECHMAP_CELLTYPE_ == "$div") assign result = A / B;
        else if (A_SIGNED) assign result = $signed(A) % $signed(B);
        else assign result = A % B;
    endgenerate
    assign Y = |B ? result : 0;
endmodule

// A bit of a variable that nothing assigns is tied to x. It becomes a net without a driver.
(* techmap_celltype = "$buf" *)
module variable_source (A, Y);
    parameter WIDTH = 1, _TECHMAP_CONSTMSK_A_ = 0, _TECHMAP_CONSTVAL_A_ = 0;
    input [WIDTH-1:0] A;
    output [WIDTH-1:0] Y;
    genvar i;
    generate
        for (i = 0; i < WIDTH; i = i + 1)
            if (!_TECHMAP_CONSTMSK_A_[i] || _TECHMAP_CONSTVAL_A_[i] !== 1'bx) assign Y[i] = A[i];
    endgenerate
endmodule
