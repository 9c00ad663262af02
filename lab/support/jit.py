"""How the hot loops are compiled. Importing this loads no Numba."""

from collections.abc import Callable
from typing import Any


def compiled(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Numba's `njit`, with the machine code kept in our cache."""
    from numba import njit

    from sidelab.lab.support.loop_cache import LoopCache

    def decorate(function: Callable[..., Any]) -> Any:
        loop = njit(nogil=True, **options)(function)
        loop._cache = LoopCache(function)
        return loop

    return decorate
