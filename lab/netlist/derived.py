"""Keeps in the cache what takes a walk over all gates to find, so that no command or worker repeats that."""

import pickle
from collections.abc import Callable
from functools import wraps
from typing import Concatenate, ParamSpec, TypeVar

from sidelab._cache import code_digest
from sidelab.lab.netlist.graph import Netlist
from sidelab.lab.support.cache import cached_if_possible, digest

#: A smaller netlist is walked in about the time that a file takes.
_FEWEST_GATES = 5000
_Options = ParamSpec("_Options")
_Found = TypeVar("_Found")


def cached_by_netlist(
    find: Callable[Concatenate[Netlist, _Options], _Found],
) -> Callable[Concatenate[Netlist, _Options], _Found]:
    """For a function of a netlist and of values whose `repr` says all about them."""
    code = code_digest(find.__module__)

    @wraps(find)
    def look_up(netlist: Netlist, /, *options: _Options.args, **named: _Options.kwargs) -> _Found:
        if not netlist.key or len(netlist.hardware.gates) < _FEWEST_GATES:
            return find(netlist, *options, **named)
        key = digest(netlist.key, find.__qualname__, code, options, named)
        return pickle.loads(
            cached_if_possible("derived", key, lambda: pickle.dumps(find(netlist, *options, **named)))
        )

    return look_up
