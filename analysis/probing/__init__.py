"""Whether what probes see is distributed alike for a fixed secret and for random ones.

`planes` is a uint64 array of observations × words, with one bit for each simulation. The first half of the
words is the fixed group and the second the random one. All simulations must be independent.
"""

from sidelab.analysis.probing.assessment import Assessment, assess_sets
from sidelab.analysis.probing.sets import Sets
from sidelab.analysis.probing.subsets import smallest_leaking_subset

__all__ = ["Assessment", "Sets", "assess_sets", "smallest_leaking_subset"]
