"""Instruments: benches, the simulator, the power model and trace storage. Knows no cryptography."""
