// Copies of one core. The last round's output is not registered, so its gates feed both storage and the output.
module core(input clk, input rst_n, input start, input [3:0] key, input [3:0] p,
            output [3:0] c, output done, output [6:0] state);
  reg [3:0] s;
  reg [2:0] n;
  assign c = {s[2:0], s[3] ^ (s[1] & s[0])} ^ key;
  assign done = n == 4;
  assign state = {n, s};
  always @(posedge clk or negedge rst_n)
    if (!rst_n) {n, s} <= 0;
    else if (start) {n, s} <= {3'd1, p ^ key};
    else if (n != 0 && !done) {n, s} <= {n + 3'd1, c};
endmodule

// Two copies are compared, and three vote. With SHARED, one gate makes a bit of the key for all.
module d #(parameter COPIES = 2, SHARED = 0) (
    input clk, input rst_n, input start, input [3:0] key, input [3:0] p, output [3:0] c, output done, output alarm);
  wire [3:0] round_key = {key[3:1], SHARED ? key[0] ^ key[3] : key[0]};
  wire [4:0] x, y, z;
  wire [6:0] first, second;
  core u0(clk, rst_n, start, round_key, p, x[3:0], x[4], first);
  core u1(clk, rst_n, start, round_key, p, y[3:0], y[4], second);
  core u2(clk, rst_n, start, round_key, p, z[3:0], z[4], );
  assign {done, c} = COPIES == 2 ? x : x & y | x & z | y & z;
  assign alarm = COPIES == 2 && first != second;
endmodule
