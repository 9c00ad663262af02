"""The NTT core: `engine` computes on polynomials that it stores, and `core` puts it on the bus."""
