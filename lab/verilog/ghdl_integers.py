"""Writes out that an integer with a range starts at its left bound, which GHDL's synthesis ignores."""

import re
from collections.abc import Mapping

from sidelab.lab.verilog.ghdl_slices import blanked

_RANGE = rb"(?:\w+\s+)?range\s+([^;:]+?)\s+(?:down)?to\b[^;:]*"
_TYPE = re.compile(rb"\b(?:sub)?type\s+(\w+)\s+is\s+(?:%b;)?" % _RANGE)
_OBJECT = re.compile(rb"\b(?:signal|variable)\s+[\w\s,]+:\s*(?:%b|(\w+)\s*)(?=;)" % _RANGE)


def with_left_bounds(texts: Mapping[str, bytes]) -> dict[str, bytes]:
    """Every line keeps its number."""
    codes = {name: blanked(text) for name, text in texts.items()}
    types = _TYPE.findall(b"\n".join(codes.values()))
    ranged = {b"positive"} | {name for name, left in types if left != b"0"}
    ranged -= {name for name, left in types if not left}
    files = {}
    for name, code in codes.items():
        pieces, last, depth = [], 0, 0
        for found in _OBJECT.finditer(code):
            depth += code.count(b"(", last, found.end()) - code.count(b")", last, found.end())
            pieces.append(texts[name][last : (last := found.end())])
            left = b" ".join(found[1].split()) if found[1] else found[2] + b"'left"
            # In parentheses, or with one too many, it is a parameter or a port.
            is_declaration = not depth and found[0].count(b"(") == found[0].count(b")")
            if is_declaration and left != b"0" and (found[1] or found[2] in ranged):
                pieces.append(b" := " + left)
        files[name] = b"".join([*pieces, texts[name][last:]])
    return files
