// These registers are read only at the start, so a later flip shows first in the next operation.
module d(input clk, input start, input [7:0] key, input [7:0] p, output [7:0] c, output done, output alarm);
  reg [7:0] constant = 8'h5a, checked = 8'h03, a = 0;
  reg stuck = 0, slow = 0, slower = 0, odd = 0;
  reg [2:0] n = 0, waits = 0;
  reg [31:0] timer = 0;

  assign done = n == 4 & !waits[0] & !(waits[1] & !timer[12]) & !(waits[2] & !timer[30]);
  assign c = waits ? key : a;
  assign alarm = odd;

  always @(posedge clk) begin
    timer <= timer + 1;
    if (start & p == 0 & key == 0) {constant, checked, stuck, slow, slower} <= {timer[7:0], timer[8:1], timer[2:0]};
    if (start) {a, n, timer, odd, waits} <= {p ^ constant ^ checked, 3'd1, 32'd0, ^checked, slower, slow, stuck};
    else if (n != 0 && n != 4) {a, n} <= {a + key, n + 3'd1};
  end
endmodule
