"""The lattice targets: the bare transform, NewHope and ML-KEM."""
