"""C for the SoC, and the description of how it compiles."""
