// Something of everything: a controller that can hang, a multiplier, a table, an array, a parity alarm, and a
// flag that does nothing until `armed` is flipped too.
module d(input clk, input rst, input start, input [7:0] key, input [7:0] p, output [7:0] c, output done, output alarm);
  reg [7:0] s, notes [0:3];
  reg [3:0] n, box;
  reg busy, parity, armed, flag;
  always @* case (s[2:0])
    0: box = 12; 1: box = 5; 2: box = 6; 3: box = 11; 4: box = 9; 5: box = 0; 6: box = 10; 7: box = 13;
  endcase
  wire [7:0] product = s[7:4] * key[3:0];
  wire [7:0] next = start ? p : (product + {box, s[3:0]}) ^ notes[n[1:0]] ^ (armed & flag);
  wire last = n == 11;
  assign c = s ^ key, done = !busy & last, alarm = parity != ^s;
  always @(posedge clk)
    if (rst) {s, n, busy, parity, armed, flag, notes[0], notes[1], notes[2], notes[3]} <= 0;
    else begin
      busy <= start | busy & !last;
      if (start | busy & !last) {s, parity, n} <= {next, ^next, start ? 4'd0 : n + 4'd1};
      if (busy & n[2]) notes[n[1:0]] <= s;
    end
endmodule
