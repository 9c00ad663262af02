"""Weights for a kernel that keeps a separate count for each of several groups of nets.

Such a weight is one integer with 32 bits for each group, so weights are added and compared as plain ones are.
"""

GROUP_BITS = 32


def in_group(weight: int, group: int) -> int:
    """The weight by which a toggle adds `weight` to the count of `group`. Sums of these count in several."""
    return weight << GROUP_BITS * group


def by_group(weight: int) -> list[int]:
    """What `weight` adds to each group, up to the last one that it reaches."""
    return [weight >> low & (1 << GROUP_BITS) - 1 for low in range(0, weight.bit_length(), GROUP_BITS)]
