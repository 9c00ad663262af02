"""Widens the variables in the bounds of slices, such as `w` in `v(32 * w + 223 downto 32 * w + 192)`.

GHDL 2.0 adds the slice's offset to the variable in the variable's own few bits, so high slices wrap round.
"""

import re
from collections.abc import Iterator, Mapping

_PACKAGE = "sidelab_slices"
#: GHDL looks through any extension of the variable, but not through a part of a wider vector.
SLICES_PACKAGE = f"""
library ieee; use ieee.numeric_std.all;
package {_PACKAGE} is function wide(x: integer) return integer; end;
package body {_PACKAGE} is function wide(x: integer) return integer is variable u: unsigned(32 downto 0);
begin u := resize(unsigned(to_signed(x, 32)), 33); return to_integer(signed(u(31 downto 0))); end; end;
""".encode()
_NO_CODE = re.compile(rb"""--[^\n]*|/\*.*?\*/|(?<![\w)])'.'|"[^"\n]*\"""", re.DOTALL)
_TOKEN = re.compile(rb"\w+|[(),;]")
_STATIC = re.compile(rb"\bconstant\s+([\w\s,]+):|\bfor\s+(\w+)\s+in\b")
_VARYING = re.compile(rb"\b(?:signal|variable)\s+([\w\s,]+):|(\w[\w\s,]{0,999}):\s*(?:in|out|buffer)\b")
_INITIALISED = re.compile(rb"\bvariable\s+([\w\s,]+):[^;]*:=")
_GENERICS = re.compile(rb"\bgeneric\s*\(((?:[^()]|\((?:[^()]|\([^()]*\))*\))*)\)")


def blanked(text: bytes) -> bytes:
    """In lower case, with spaces for its comments and literals."""
    return _NO_CODE.sub(lambda found: b" " * len(found[0]), text).lower()


def with_wide_bounds(texts: Mapping[str, bytes]) -> dict[str, bytes]:
    """Every line keeps its number."""
    codes = {name: blanked(text) for name, text in texts.items()}
    whole = b"\n".join(codes.values())
    generics = re.findall(rb"(?:^|;)([\w\s,]+):", b";".join(_GENERICS.findall(whole)))
    static = _names([*generics, *map(b"".join, _STATIC.findall(whole))])
    static -= _names(list(map(b"".join, _VARYING.findall(_GENERICS.sub(b"", whole)))))
    files = {}
    for name, text in texts.items():
        # GHDL knows that a variable which only has a first value is constant, but not once it is widened.
        code = codes[name]
        fixed = _names(_INITIALISED.findall(code)) - _names(re.findall(rb"(\w+)\s*:=", code))
        spans = [span for bounds in _ranges(code) for span in _shared_names(code, *bounds, static | fixed)]
        marks = [(start, f" work.{_PACKAGE}.wide(".encode()) for start, _ in spans]
        pieces, last = [], 0
        for place, mark in sorted([*marks, *((end, b")") for _, end in spans)]):
            pieces += [text[last:place], mark]
            last = place
        files[name] = b"".join([*pieces, text[last:]])
    return files


def _names(lists: list[bytes]) -> set[bytes]:
    return set(re.findall(rb"\w+", b" ".join(lists)))


def _ranges(code: bytes) -> Iterator[tuple[int, int, int]]:
    """Where each range in parentheses begins, where its direction stands, and where it ends."""
    opened: list[list[int]] = []
    for token in _TOKEN.finditer(code):
        if token[0] == b"(":
            opened.append([token.end()])
        elif opened and token[0] in (b"downto", b"to", b",", b";"):
            opened[-1] += [token.start()] if token[0].isalpha() else [-1, -1]
        elif opened and token[0] == b")" and len(marks := opened.pop()) == 2:
            yield marks[0], marks[1], token.start()


def _shared_names(
    code: bytes, start: int, middle: int, end: int, static: set[bytes]
) -> list[tuple[int, int]]:
    """The spans of the names and calls that stand in both bounds, and may vary."""
    left, right = _operands(code, start, middle), _operands(code, middle, end)
    shared = {text for text, _ in left} & {text for text, _ in right}
    varying = {t for t in shared if b"'" not in t and re.split(rb"\W", t)[0] not in static}
    return [span for text, span in left + right if text in varying and not text[:1].isdigit()]


def _operands(code: bytes, start: int, end: int) -> list[tuple[bytes, tuple[int, int]]]:
    """Each name with its indices, arguments, fields and attributes."""
    name = re.compile(rb"(?!(?:downto|to|mod|rem|abs)\b)\b\w+")
    suffix, found = re.compile(rb"\s*(?:[.']\s*\w+|'?\()"), []
    while first := name.search(code, start, end):
        start = first.end()
        while more := suffix.match(code, start, end):
            start, depth = more.end(), int(more[0].endswith(b"("))
            while depth:
                depth += {b"(": 1, b")": -1}.get(code[start : start + 1], 0)
                start += 1
        found.append((b"".join(code[first.start() : start].split()), (first.start(), start)))
    return found
