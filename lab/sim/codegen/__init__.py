"""From a netlist to machine code."""
