"""From Verilog to gates, flip-flops and memories."""
