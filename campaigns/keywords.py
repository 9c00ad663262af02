"""Checks the keyword arguments of campaigns, which `**options` would otherwise swallow unread."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar, get_args

from sidelab.lab.errors import UsageError, unknown

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_OF_THE_BENCH = ("noise", "jitter", "trigger_delay")


def checked(campaign: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """For a function that ends in `**options: Unpack[SomeOptions]`."""
    *named, rest = inspect.signature(campaign).parameters.values()
    (options,) = get_args(rest.annotation)
    valid = [*(parameter.name for parameter in named), *options.__annotations__]

    @wraps(campaign)
    def checking(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        for name, value in keywords.items():
            if name in _OF_THE_BENCH:
                raise UsageError(f'{name} is a setting of the bench: bench=open_bench("sim", {name}={value})')
            if name not in valid:
                raise unknown(f"argument of {campaign.__name__}", name, valid)
        if isinstance(protect := keywords.get("protect"), str):
            keywords["protect"] = [name for name in protect.split(",") if name]
        return campaign(*arguments, **keywords)

    return checking
