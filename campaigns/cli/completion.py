"""What the shell offers at a Tab. Each function imports only what its own answer needs."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

import click
from click.shell_completion import BashComplete, CompletionItem, add_completion_class

from sidelab.lab.errors import SidelabError

if TYPE_CHECKING:
    from sidelab.targets.target import Target

Completer = Callable[[click.Context, click.Parameter, str], list[CompletionItem]]


def _starting(names: Iterable[str], typed: str, listed: bool = False) -> list[CompletionItem]:
    """If `listed`, only what follows the last comma is completed."""
    before = typed[: typed.rfind(",") + 1] if listed else ""
    whole = (before + name for name in dict.fromkeys(names) if name not in before.split(","))
    return [CompletionItem(name) for name in whole if name.startswith(typed)]


def words(*names: str, listed: bool = False) -> Completer:
    return lambda context, parameter, typed: _starting(names, typed, listed)


def keys(table: str, *more: str) -> Completer:
    """Those of the dictionary "module:NAME"."""
    return lambda context, parameter, typed: _starting([*more, *resolve_name(table)], typed)


def source(context: click.Context, parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    built_in = keys("sidelab.targets.registry:NAMES")(context, parameter, typed)
    return built_in or [CompletionItem(typed, "file")]


def _of_target(names: Callable[["Target", click.Context], Iterable[str]], listed: bool = False) -> Completer:
    def complete(context: click.Context, parameter: click.Parameter, typed: str) -> list[CompletionItem]:
        from sidelab.targets.registry import BUILT_IN, load_target

        given = context.params
        # After an option that still lacks its value, Click leaves the arguments unparsed.
        unparsed = context.args[0] if context.args else None
        name = str(unparsed or given.get("target") or given.get("source") or _default_target(context))
        # A Tab runs no Python file.
        if name in BUILT_IN or name.endswith(".toml"):
            with suppress(SidelabError, ValueError, OSError):
                target = load_target(name, given.get("settings"), given.get("protect") or ())
                return _starting(names(target, context), typed, listed)
        return []

    return complete


def _default_target(context: click.Context) -> object:
    arguments = [each for each in context.command.params if isinstance(each, click.Argument)]
    return arguments[0].default if arguments else "cpu"


def _named(things: Callable[["Target", click.Context], Iterable[Any]], listed: bool = False) -> Completer:
    return _of_target(lambda target, context: (each.name for each in things(target, context)), listed)


def _operation(target: "Target", context: click.Context) -> Any:
    return target.operation(context.params.get("operation"))


def _assignments(target: "Target", context: click.Context) -> Iterable[str]:
    of_protections = (each for protection in target.protect for each in protection.settings)
    for setting in (*target.settings, *of_protections):
        yield from (f"{setting.name}={value}" for value in setting.choices or [setting.default])


settings = _of_target(_assignments)
protections = _named(lambda target, context: target.protections, listed=True)
operations = _named(lambda target, context: target.operations)
phases = _of_target(lambda target, context: _operation(target, context).phases)
contrasts = _named(lambda target, context: target.contrasts(_operation(target, context)))


def fault_attacks(context: click.Context, parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    own = _named(lambda target, context: target.fault_attacks())(context, parameter, typed)
    return own or _starting(("dfa", "sifa"), typed)


def models(context: click.Context, parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    own = _named(lambda target, context: target.correlation_attacks())(context, parameter, typed)
    built_in = keys("sidelab.targets.attacks.block_cipher:MODELS")(context, parameter, typed)
    return own or built_in or [CompletionItem(typed, "file")]


@add_completion_class
class _Bash(BashComplete):
    """Bash makes words of their own out of `=` and `:`, and replaces only what follows them."""

    def get_completion_args(self) -> tuple[list[str], str]:
        pieces, last = super().get_completion_args()
        joined = re.sub(r"\0([=:])\0?", r"\1", "\0".join([*pieces, last])).split("\0")
        self._kept = max(joined[-1].rfind(mark) for mark in "=:") + 1
        # Click splits `--option=value` by itself.
        self._kept -= joined[-1].find("=") + 1 if joined[-1].startswith("-") else 0
        return joined[:-1], joined[-1]

    def format_completion(self, item: CompletionItem) -> str:
        return f"{item.type},{item.value[self._kept :]}"
