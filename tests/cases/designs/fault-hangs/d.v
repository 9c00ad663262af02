// Each flag, once flipped, keeps the core from finishing in a way of its own. With mode = 0 none is set.
// The timer, the random bits and the memory all reach `done`, so none of them can simply be left out.
module d(input clk, input start, input [7:0] key, input [7:0] p, input [8:0] mode, input [11:0] r,
         output [7:0] c, output done, output alarm);
  reg stuck = 0, spin = 0, orbit = 0, watched = 0, pause = 0, slow = 0, slower = 0, lucky = 0, counting = 0;
  reg [7:0] a = 0;
  reg [2:0] n = 0;
  reg [31:0] timer = 0;
  reg [1:0] ring = 0;
  reg [9:0] lfsr = 1;
  reg [15:0] tally [0:63];
  integer i;
  initial for (i = 0; i < 64; i = i + 1) tally[i] = 0;

  wire never = stuck | watched | spin & ring != 3 | orbit & lfsr != 0;
  wire not_yet = pause & !timer[10] | slow & !timer[18] | slower & !timer[30] | lucky & r != 12'hfff
               | counting & tally[key[5:0]] != 5000;
  assign done = n == 4 & !never & !not_yet;
  assign c = slow | slower | lucky | counting ? key : a;
  assign alarm = watched & timer[2:0] == 7;

  always @(posedge clk) begin
    if (!orbit & !counting) timer <= timer + 1;
    if (spin) ring <= ring == 2 ? 0 : ring + 1;
    if (orbit) lfsr <= {lfsr[8:0], lfsr[9] ^ lfsr[6]};
    if (counting) tally[key[5:0]] <= tally[key[5:0]] + 1;
    if (start) begin
      {stuck, spin, orbit, watched, pause, slow, slower, lucky, counting} <= mode;
      {a, n, timer} <= {p, 3'd1, 32'd0};
    end else if (n != 0 && n != 4) {a, n} <= {a + key, n + 3'd1};
  end
endmodule
