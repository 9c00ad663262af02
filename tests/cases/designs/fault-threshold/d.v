// Six flags at rest. The output changes whenever they form a pattern that `rule` names, and the alarm rises at one
// that `watch` names. They rotate, and only those in `kept` last, so the times of the faults matter.
module d(input clk, input start, input [63:0] rule, input [63:0] watch, input [5:0] kept, output c, output alarm);
  reg [5:0] flags = 0;
  reg [2:0] step = 0;
  reg s = 0;
  assign c = s, alarm = watch[flags];
  always @(posedge clk) begin
    step <= {step[1:0], start};
    flags <= step[2] ? 0 : {flags[4:0], flags[5]} & kept;
    s <= !start & s ^ rule[flags];
  end
endmodule
