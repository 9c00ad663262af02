"""A target on an FPGA board."""
