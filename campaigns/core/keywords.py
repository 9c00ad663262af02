"""Checks the keyword arguments of campaigns, which `**options` would otherwise swallow unread."""

import inspect
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, ParamSpec, TypeVar, get_args

from sidelab.campaigns.core.provenance import invoked, write_call
from sidelab.campaigns.core.report import Result
from sidelab.lab.errors import UsageError, unknown
from sidelab.lab.support.lists import listed

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_OF_THE_BENCH = ("noise", "jitter", "trigger_delay")


def _variants(stacks: Any) -> list[list[str]]:
    return [listed(stack) for stack in ([stacks] if isinstance(stacks, str) else stacks)]


def _sweep(sweep: Any) -> dict[str, list[Any]]:
    if not isinstance(sweep, Mapping):
        raise UsageError(f'sweep is a dictionary such as {{"n": [256, 512]}}, not {sweep!r:.60}')
    return {name: listed(values) for name, values in sweep.items()}


#: Arguments that hold lists. One text stands for a list as on the command line, and never for its letters.
_LISTS: dict[str, Callable[[Any], object]] = {
    "protect": listed,
    "tests": lambda tests: [] if tests == "none" else listed(tests),
    "variants": _variants,
    "sweep": _sweep,
}


def recorded(campaign: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Has the report of the result name this call and its inputs."""
    names = list(inspect.signature(campaign).parameters)

    @wraps(campaign)
    def recording(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        call = write_call(campaign.__name__, arguments, keywords)
        with invoked(call, dict(zip(names, arguments, strict=False)) | keywords) as invocation:
            result = campaign(*arguments, **keywords)
        if isinstance(result, Result) and result.invocation is None:
            # A copy would lose what the result has worked out.
            object.__setattr__(result, "invocation", invocation)
        return result

    return recording


def checked(campaign: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """For a function that ends in `**options: Unpack[SomeOptions]`. It is also `recorded`."""
    signature = inspect.signature(campaign)
    *named, rest = signature.parameters.values()
    (options,) = get_args(rest.annotation)
    valid = [*(parameter.name for parameter in named), *options.__annotations__]

    @wraps(campaign)
    def checking(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        for name, value in keywords.items():
            if name in _OF_THE_BENCH:
                raise UsageError(f'{name} is a setting of the bench: bench=open_bench("sim", {name}={value})')
            if name not in valid:
                raise unknown(f"argument of {campaign.__name__}", name, valid)
        bound = signature.bind(*arguments, **keywords)
        for given in (bound.arguments, bound.arguments.get(rest.name, {})):
            for name in given.keys() & _LISTS.keys():
                if given[name] is not None:
                    given[name] = _LISTS[name](given[name])
        return campaign(*bound.args, **bound.kwargs)

    return recorded(checking)
