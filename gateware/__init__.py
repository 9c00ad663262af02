"""Migen cores and the LiteX SoC. Generates files and runs no tool."""
