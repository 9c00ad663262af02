"""The RNS polynomial multiplier and the Gaussian sampler of Leveugle, Mkhinini and Maistri."""
