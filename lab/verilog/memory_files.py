"""The files of $readmemh and $readmemb. Yosys would skip whatever in them is no digit."""

import re
from collections.abc import Iterator
from itertools import chain, product
from pathlib import Path
from typing import Any

from sidelab.lab.errors import SidelabError
from sidelab.lab.verilog.printing import Printer
from sidelab.lab.verilog.semantics import Semantics, bounds

_TOKEN = re.compile(r"//[^\n]*|/\*.*?\*/|(@?[^\s/@]+|\S)", re.DOTALL)
_ADDRESS = re.compile(r"@[0-9a-f][0-9a-f_]*", re.IGNORECASE)
_DIGITS = {
    "$readmemh": (re.compile(r"[0-9a-fxz][0-9a-fxz_]*", re.IGNORECASE), 16, "hexadecimal"),
    "$readmemb": (re.compile(r"[01xz][01xz_]*", re.IGNORECASE), 2, "binary"),
}


def lower_memory_loads(facts: Semantics, printer: Printer) -> tuple[dict[str, str], dict[str, str]]:
    """Makes each call read a plain file of words that fit its array.

    Returns those files, and by the name of a file that is left out, why its call is refused.
    """
    files: dict[str, str] = {}
    refusals: dict[str, str] = {}
    # The instances of one module share a call, but each may have a file and an array of its own.
    choices: dict[Any, dict[tuple[Any, ...], list[Any]]] = {}
    for call in facts.memory_loads:
        name, target, *limits = call.arguments
        values = [facts.constant(argument) for argument in (name, *limits)]
        if any(value is None for value in values):
            facts.design.refuse(call, f"the file and addresses of {call.subroutineName} must be constant")
        dimensions = [sorted(pair) for pair in bounds(target.left.type)]
        file, addresses = values[0].convertToStr().value, [int(value.value) for value in values[1:]]
        loads = choices.setdefault(call.syntax, {})
        if (key := (file, *addresses, str(dimensions))) in loads:
            continue
        array = target.left.syntax
        tests = ["$low(", array, f") == {dimensions[0][0]} && $high(", array, f") == {dimensions[0][1]}"]
        for argument, address in zip(limits, addresses, strict=True):
            tests += ["&& (", argument.syntax, f") == {address}"]
        tests += ["&& (", name.syntax, f") == {max(8 * len(file.encode()), 8)}'h0{file.encode().hex()}"]
        plain = f"sidelab_words_{len(files) + len(refusals)}.hex"
        action = [f'$readmemh("{plain}",', array, ");"]
        try:
            words = _read_words(file, call.subroutineName, dimensions, addresses)
        except SidelabError as error:
            # The call may be under a condition that is false, as in `if (FILE != "")`.
            refusals[plain] = f"{facts.design.place(call)}: {error}"
        else:
            if len(dimensions) == 1 and dimensions[0][0] >= 0:
                files[plain] = "".join(_lines(words))
            else:
                action = ["begin", *_assignments(array, words), "end"]
        loads[key] = ["if (", *tests, ")", *action]
    for syntax, loads in choices.items():
        printer.rewrites[syntax.parent] = ["begin", *chain(*loads.values()), "end"]
    return files, refusals


def _lines(words: dict[tuple[int, ...], int]) -> Iterator[str]:
    following = None
    for (index,), word in sorted(words.items()):
        yield f"{word:x}\n" if index == following else f"@{index:x}\n{word:x}\n"
        following = index + 1


def _assignments(array: Any, words: dict[tuple[int, ...], int]) -> Iterator[Any]:
    for indices, word in words.items():
        yield array
        yield "".join(f"[{index}]" for index in indices) + f" = {max(word.bit_length(), 1)}'h{word:x};"


def _read_words(
    file: str, task: str, dimensions: list[list[int]], addresses: list[int]
) -> dict[tuple[int, ...], int]:
    """By index, as IEEE 1800 says in 21.4. An address counts in the first dimension."""
    if not (path := Path(file)).is_file() or not path.resolve().is_relative_to(Path.cwd().resolve()):
        raise SidelabError(f"there is no file {file} for {task}, or no single string names it")
    digits, base, kind = _DIGITS[task]
    first, last = (*addresses, *dimensions[0][len(addresses) :])
    if not dimensions[0][0] <= min(first, last) <= max(first, last) <= dimensions[0][1]:
        raise SidelabError(f"{task} of {file} names addresses that its array does not have")
    inner = list(product(*(range(low, high + 1) for low, high in dimensions[1:])))
    text, words = path.read_text(encoding="utf-8"), {}
    address, place, step = first, 0, 1 if first <= last else -1
    for match in _TOKEN.finditer(text):
        if (token := match[1]) is None:
            continue
        if digits.fullmatch(token):
            if min(first, last) <= address <= max(first, last):
                words[address, *inner[place]] = int(re.sub("[xzXZ]", "0", token.replace("_", "")), base)
                rows, place = divmod(place + 1, len(inner))
                address += step * rows
            continue
        problem = f"is no {kind} number"
        if "\0" in token:
            problem += "; if the file is UTF-16, save it as ASCII or UTF-8"
        if _ADDRESS.fullmatch(token):
            address, place = int(token[1:].replace("_", ""), 16), 0
            if min(first, last) <= address <= max(first, last):
                continue
            problem = "is outside the addresses that are to be read"
        line = text.count("\n", 0, match.start()) + 1
        raise SidelabError(f"{file}:{line}: {token[:40]!a} {problem}")
    if not words:
        raise SidelabError(f"{file} holds no words for {task}")
    return words
