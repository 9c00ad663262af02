// `wild` rests at 0. Once struck it follows a rule that the input chooses, and holds the core up until it is 0
// again. The states are few enough for a model to say exactly when that is, if ever.
module d(input clk, input start, input [47:0] rule, output [3:0] c, output done);
  reg [2:0] wild = 0;
  reg [1:0] n = 0;
  reg [3:0] timer = 0;
  reg [2:0] notes [0:31];
  integer i;
  initial for (i = 0; i < 32; i = i + 1) notes[i] = 0;

  wire [5:0] row = rule[6 * wild +: 6];
  wire [4:0] address = {3'd0, row[3] ? timer[1:0] : wild[1:0]};
  wire [2:0] next = row[2:0] ^ (row[5:4] == 3 ? notes[address] : 3'd0) ^ {2'd0, row[5:3] == 1 && timer == 9};
  assign done = n == 3 && wild == 0;
  assign c = timer;

  always @(posedge clk) begin
    timer <= start ? 0 : timer + 1;
    if (start) n <= 1; else if (n != 0 && n != 3) n <= n + 1;
    if (wild != 0) wild <= next;
    if (wild != 0 && row[4]) notes[address] <= notes[address] + wild;
  end
endmodule
