"""The CKKS accelerator of RISE: the NTT engine with samplers, DMA and an interrupt."""
