"""Looking inside a simulation: nets, instructions and waveforms."""
