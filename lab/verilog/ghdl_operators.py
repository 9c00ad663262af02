"""Replaces the operators of the IEEE libraries that GHDL 2.0 synthesizes wrongly.

It cuts an integer to the width of the vector beside it, so that `count < 16` is false for four bits, and it
does not rotate by more than a vector's width. An alias in an architecture hides a library's operator.
"""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

PACKAGE_FILE = "sidelab_operators.vhd"
_PACKAGE = "sidelab_operators"
_UNSIGNED, _SIGNED = "ieee.numeric_std.unsigned", "ieee.numeric_std.signed"
_VECTOR, _NUMERIC = "ieee.std_logic_1164.std_logic_vector", r"numeric_std\b|ieee_std_context"
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "=": "=", "/=": "/="}
_COMMENT = re.compile(r"""--[^\n]*|/\*.*?\*/|('.'|"[^"\n]*")""", re.DOTALL)
_BODY_START = re.compile(
    rb"""--[^\n]*|/\*.*?\*/|'.'|"[^"\n]*"|"""
    rb"""\b((?:architecture\s+\w+\s+of|(?<!end )package\s+body)\s+\w+\s+is)\b""",
    re.IGNORECASE | re.DOTALL,
)


class _Operator(NamedTuple):
    #: A pattern for the package that a file uses if it means this operator.
    package: str
    name: str
    left: str
    right: str
    result: str
    #: Its operands are `l` and `r`.
    body: str


def vhdl_code(text: str) -> str:
    """In lower case, and without its comments."""
    return _COMMENT.sub(lambda found: found[1] or " ", text).lower()


def with_sound_operators(texts: Mapping[str, bytes], standard: str) -> dict[str, bytes]:
    """The VHDL files, in which every line keeps its number, and one more."""
    operators, used, files = list(_operators(standard)), dict[int, _Operator](), {}
    for file, content in texts.items():
        text = vhdl_code(content.decode("latin-1"))
        # An architecture in a file of its own has the packages of its entity.
        entities = re.findall(r"\barchitecture\s+\w+\s+of\s+(\w+)|\bpackage\s+body\s+(\w+)", text)
        declaring = [
            re.compile(rf"\b(entity|package)\s+{name}\s+is\b".encode(), re.IGNORECASE)
            for name in map("".join, entities)
            if not re.search(rf"\b(entity|package)\s+{name}\s+is\b", text)
        ]
        outer = (other for other in texts.values() if any(unit.search(other) for unit in declaring))
        context = text + vhdl_code(b"\n".join(outer).decode("latin-1"))
        meant = {n: operator for n, operator in enumerate(operators) if _is_meant(operator, text, context)}
        aliases = "".join(
            f" alias {name} is work.{_PACKAGE}.operator_{number}[{left}, {right} return {result}];"
            for number, (_, name, left, right, result, _) in meant.items()
        )
        inserted = rb"library ieee; \1" + aliases.encode()
        files[file] = _BODY_START.sub(lambda m, new=inserted: m.expand(new) if m[1] else m[0], content)  # type: ignore[misc]
        used |= meant
    heads = {
        f"function operator_{number}(l: {each.left}; r: {each.right}) return {each.result}": each.body
        for number, each in used.items()
    }
    lines = [
        f"library ieee; use ieee.std_logic_1164.all; use ieee.numeric_std.all; package {_PACKAGE} is",
        *(f"{head};" for head in heads),
        f"end; package body {_PACKAGE} is",
        *(f"{head} is {body} end;" for head, body in heads.items()),
        "end;",
    ]
    return {PACKAGE_FILE: "\n".join(lines).encode(), **files}


def _is_meant(operator: _Operator, text: str, context: str) -> bool:
    kind = operator.left.rpartition(".")[2]
    typed = r"[^:]*:\s*(in\s+)?"
    own = rf"\bfunction\s+{re.escape(operator.name)}\s*\({typed}{kind}\b{typed}(natural|integer)"
    return bool(
        operator.name.strip('"') in text
        and re.search(rf"\bieee\s*\.\s*({operator.package})", context)
        and not re.search(own, context)
    )


def _operators(standard: str) -> Iterator[_Operator]:
    def exact(kind: str, most: int) -> str:
        return (
            f"begin if {{0}}'length <= {most} then return to_integer({kind}({{0}})) {{2}} {{1}}; "
            f"else return {kind}({{0}}) {{2}} to_{kind}({{1}}, {{0}}'length); end if;"
        )

    # Synopsys's packages cut the integer too, but to one bit more.
    cut = "begin return signed(resize(unsigned({0}), {0}'length + 1)) {2} to_signed({1}, {0}'length + 1);"
    comparisons = [
        (_NUMERIC, _UNSIGNED, "natural", exact("unsigned", 31)),
        (_NUMERIC, _SIGNED, "integer", exact("signed", 32)),
        ("numeric_std_unsigned", _VECTOR, "natural", exact("unsigned", 31)),
        ("std_logic_unsigned", _VECTOR, "integer", cut),
        ("std_logic_arith", "ieee.std_logic_arith.unsigned", "integer", cut),
    ]
    for package, vector, number, body in comparisons:
        for relation, mirrored in _MIRRORED.items():
            name = f'"{relation}"'
            yield _Operator(package, name, vector, number, "boolean", body.format("l", "r", relation))
            yield _Operator(package, name, number, vector, "boolean", body.format("r", "l", mirrored))
    for package, vector, number, kind in (
        (_NUMERIC, _UNSIGNED, "natural", "unsigned"),
        (_NUMERIC, _SIGNED, "integer", "signed"),
        ("numeric_std_unsigned", _VECTOR, "natural", "unsigned"),
    ):
        product = f"begin return {vector}({kind}({{0}}) * to_{kind}({{1}}, {{0}}'length));"
        yield _Operator(package, '"*"', vector, number, vector, product.format("l", "r"))
        yield _Operator(package, '"*"', number, vector, vector, product.format("r", "l"))
        for name, count, body in _rotations(vector, "l'length - 1 downto 0"):
            if vector != _VECTOR or count == "natural":
                yield _Operator(package, name, vector, count, vector, body)
    for name, count, body in _rotations(_VECTOR, "1 to l'length") if standard == "08" else ():
        if count == "integer":
            yield _Operator("std_logic_1164|ieee_std_context", name, _VECTOR, count, _VECTOR, body)
    for name, left, right, result in (
        ('"-"', "integer", _SIGNED, "to_signed(l, r'length) - r"),
        ('"/"', "integer", _SIGNED, "resize(to_signed(l, 32 + r'length) / r, r'length)"),
        ('"mod"', _SIGNED, "integer", "resize(l mod to_signed(r, 32), l'length)"),
    ):
        yield _Operator(_NUMERIC, name, left, right, _SIGNED, f"begin return {result};")


def _rotations(vector: str, indices: str) -> Iterator[tuple[str, str, str]]:
    for side, operator, half in (("left", "rol", "2 * n - 1 downto n"), ("right", "ror", "n - 1 downto 0")):
        body = (
            f"constant n: natural := l'length; variable result: {vector}({indices}); "
            "variable twice: unsigned(2 * n - 1 downto 0); "
            f"begin if n > 0 then twice := shift_{side}(unsigned(l) & unsigned(l), r mod n); "
            f"result := {vector}(twice({half})); end if; return result;"
        )
        yield f"rotate_{side}", "natural", body
        yield f'"{operator}"', "integer", body
