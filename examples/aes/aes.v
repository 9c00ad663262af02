// AES-128 encryption (FIPS 197) with one S-box, in 211 cycles. It has no countermeasures.
//
// A round takes 21 steps: four for the key schedule, one for each byte of the state, and one to add the key.
module aes (
    input  wire         clk,
    input  wire         rst_n,
    input  wire         start,
    input  wire [127:0] key,
    input  wire [127:0] plaintext,
    output wire [127:0] ciphertext,
    output reg          done
);
    reg [127:0] state, mixed, round_key;
    reg [7:0] round_constant;
    reg [4:0] step;
    reg busy;

    function [7:0] doubled(input [7:0] x);
        doubled = {x[6:0], 1'b0} ^ (x[7] ? 8'h1b : 8'h00);
    endfunction

    wire scheduling = step[4:2] == 3'b111;  // steps -4 to -1
    wire last_step = step == 16;
    wire last_round = round_constant == 8'h36;
    wire [1:0] row = step[1:0], column = step[3:2];

    // Byte 0 is the leftmost. ShiftRows and RotWord are in the choice of the S-box's input.
    wire [1:0] shifted = column + row, rotated = row + 2'd1;
    wire [7:0] chosen = scheduling ? round_key[{~rotated, 3'b0} +: 8] : state[{~shifted, ~row, 3'b0} +: 8];
    wire [7:0] substituted;
    aes_sbox sbox (.in(chosen), .out(substituted));

    // What this byte adds to its column: by MixColumns, or alone in the last round and the key schedule.
    wire [7:0] twice = doubled(substituted);
    wire [31:0] spread = scheduling || last_round ? {substituted, 24'b0}
                                                  : {twice, substituted, substituted, twice ^ substituted};
    wire [31:0] half_turned = row[1] ? {spread[15:0], spread[31:16]} : spread;
    wire [31:0] term = row[0] ? {half_turned[7:0], half_turned[31:8]} : half_turned;

    wire [31:0] word0 = round_key[127:96] ^ {round_constant, 24'b0};
    wire [31:0] word1 = round_key[95:64] ^ word0;
    wire [31:0] word2 = round_key[63:32] ^ word1;
    wire [31:0] word3 = round_key[31:0] ^ word2;

    assign ciphertext = state;

    integer c;
    always @(posedge clk) begin
        if (start) begin
            state <= plaintext ^ key;
            round_key <= key;
            round_constant <= 1;
            mixed <= 0;
        end else if (busy && last_step) begin
            state <= mixed ^ {word0, word1, word2, word3};
            round_key <= {word0, word1, word2, word3};
            round_constant <= doubled(round_constant);
            mixed <= 0;
        end else if (busy && scheduling) begin
            round_key[127:96] <= round_key[127:96] ^ term;
        end else if (busy) begin
            for (c = 0; c < 4; c = c + 1)
                if (column == 3 - c) mixed[32 * c +: 32] <= mixed[32 * c +: 32] ^ term;
        end
        step <= start || last_step ? -5'd4 : step + busy;
    end

    always @(posedge clk or negedge rst_n)
        if (!rst_n) begin
            {busy, done} <= 0;
        end else begin
            busy <= start || (busy && !(last_step && last_round));
            done <= busy && last_step && last_round;
        end
endmodule

module aes_sbox (
    input  wire [7:0] in,
    output wire [7:0] out
);
    localparam [2047:0] TABLE = {
        128'h637c777bf26b6fc53001672bfed7ab76,
        128'hca82c97dfa5947f0add4a2af9ca472c0,
        128'hb7fd9326363ff7cc34a5e5f171d83115,
        128'h04c723c31896059a071280e2eb27b275,
        128'h09832c1a1b6e5aa0523bd6b329e32f84,
        128'h53d100ed20fcb15b6acbbe394a4c58cf,
        128'hd0efaafb434d338545f9027f503c9fa8,
        128'h51a3408f929d38f5bcb6da2110fff3d2,
        128'hcd0c13ec5f974417c4a77e3d645d1973,
        128'h60814fdc222a908846eeb814de5e0bdb,
        128'he0323a0a4906245cc2d3ac629195e479,
        128'he7c8376d8dd54ea96c56f4ea657aae08,
        128'hba78252e1ca6b4c6e8dd741f4bbd8b8a,
        128'h703eb5664803f60e613557b986c11d9e,
        128'he1f8981169d98e949b1e87e9ce5528df,
        128'h8ca1890dbfe6426841992d0fb054bb16
    };
    assign out = TABLE[{~in, 3'b0} +: 8];
endmodule
