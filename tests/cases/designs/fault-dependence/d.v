// A duplicated register that holds the key, bare or under a fresh mask, and a duplicated sum that uses it.
// BLANK is what stands for the output while the alarm is up; with -1 nothing is withheld.
module d #(parameter MASKED = 0, parameter BLANK = -1) (
    input clk, input start, input [15:0] key, input [15:0] mask, input [15:0] p, output [15:0] c, output alarm
);
  reg [15:0] a = 0, b = 0;
  wire [15:0] loaded = MASKED ? key ^ mask : key;
  always @(posedge clk) begin
    a <= start ? loaded : a + p;
    b <= start ? loaded : b + p;
  end
  assign alarm = a != b;
  assign c = alarm && BLANK >= 0 ? BLANK : a;
endmodule
