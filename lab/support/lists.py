"""Lists as users give them."""

from collections.abc import Iterable
from typing import Any


def listed(given: Any) -> list[Any]:
    """The items of a collection or of a text such as "a,b"; or the one item given."""
    if isinstance(given, str):
        return [item.strip() for item in given.split(",") if item.strip()]
    return list(given) if isinstance(given, Iterable) else [given]
