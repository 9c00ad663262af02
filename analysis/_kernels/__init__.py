"""Compiled loops. Import one only where it is used, or call it through `Loops`: Numba is slow to load."""

#: Class sums are kept in blocks of this many samples, whose running totals fit in registers.
BLOCK = 64
#: What makes a sample of 16 bits unsigned.
BIAS = 1 << 15
#: The samples of eight traces that `add_products` holds as floats.
TILE_WIDTH = 256
#: Probing sets are tabulated in pieces of this many bit planes, and this many words of each.
VALUE_BITS, PLANE_WORDS = 32, 32
#: The parities that are counted side by side.
PARITY_LANES = 8
