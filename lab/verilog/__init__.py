"""Reads users' Verilog and SystemVerilog with slang, and prepares it for Yosys's back end of slang."""
