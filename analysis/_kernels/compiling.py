"""How the hot loops are compiled. This folder knows no cache, so `campaigns` hands in the lab's."""

from collections.abc import Callable
from typing import Any


def _with_numbas_cache(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    from numba import njit

    return njit(cache=True, nogil=True, **options)


compiled = _with_numbas_cache
