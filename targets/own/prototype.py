"""Checks a function's description against what the compiler saw, since the linker checks nothing."""

from collections.abc import Collection, Sequence
from io import BytesIO
from typing import Any

from elftools.elf.elffile import ELFFile

from sidelab.lab.support.source_lines import name_of
from sidelab.targets.own.arguments import RETURNED, Argument
from sidelab.targets.own.toml_tables import Section

_TRANSPARENT = ("typedef", "const_type", "volatile_type", "restrict_type")
#: DWARF's encodings of base types.
_BOOLEAN, _FLOAT, _SIGNED = 2, 4, (5, 6)


def check_prototype(
    elf: bytes, sources: Collection[str], table: Section, arguments: Sequence[Argument]
) -> list[Argument]:
    """The arguments, with the types of those that the calling convention extends."""
    file, functions = ELFFile(BytesIO(elf)), {}
    for unit in file.get_dwarf_info().iter_CUs():
        if name_of(top := unit.get_top_DIE()) in sources:
            for entry in top.iter_children():
                known = entry.attributes
                if (
                    entry.tag == "DW_TAG_subprogram"
                    and "DW_AT_external" in known
                    and "DW_AT_declaration" not in known
                ):
                    functions[name_of(entry)] = entry
    symbols: Any = next(file.iter_sections("SHT_SYMTAB"))
    for key in (key for key in ("function", "setup") if key in table.entries):
        # A function in assembly has a symbol and no prototype.
        if not any(map(_is_callable, symbols.get_symbol_by_name(table.entries[key]) or ())):
            table.check_choice(f"{key} (it must not be static)", table.entries[key], functions)
    if (setup := functions.get(table.entries.get("setup", ""))) and (
        _parameters(setup) or _kind(setup) == "a structure or a float"
    ):
        table.fail(f"the setup {name_of(setup)} must take no arguments, and return no structure")
    name = table.entries["function"]
    if (function := functions.get(name)) is None:
        return list(arguments)
    parameters = _parameters(function)
    names = [name_of(parameter) for parameter in parameters]
    passed = [argument for argument in arguments if not argument.returned]
    if len(parameters) != len(passed):
        table.fail(f"{name} takes {len(parameters)} arguments ({', '.join(names)}), not {len(passed)}")
    for number, (parameter, argument) in enumerate(zip(parameters, passed, strict=True), 1):
        actual, described = _kind(parameter), _described(argument.bits)
        # A constant of up to 32 bits fills one register, whatever its type; zero may be a null pointer.
        fits = argument.constant is not None and argument.bits != 64 and actual != _described(64)
        if actual != described and not (fits and actual.startswith(("a number", "a pointer"))):
            table.fail(f"argument {number} of {name}, {names[number - 1]}, is {actual}, not {described}")
        if argument.name in names and argument.name != names[number - 1]:
            table.fail(f"{argument.name} is not argument {number} of {name}; the order is {', '.join(names)}")
    returned = _kind(function)
    for argument in (argument for argument in arguments if argument.returned):
        if returned != _described(argument.bits):
            table.fail(f"{name} {RETURNED} {returned}, not {_described(argument.bits)}")
    if returned == "a structure or a float":
        table.fail(f"{name} {RETURNED} {returned}; wrap it in a function that fills a buffer")
    return [
        _as_declared(argument, _type(entry))
        for argument, entry in zip(arguments, [*parameters, function], strict=False)
    ]


def _as_declared(argument: Argument, kind: Any) -> Argument:
    """The caller must extend a number that is narrower than a register, as its type says."""
    if kind.tag == "DW_TAG_enumeration_type":
        kind = _type(kind) or kind
    if (encoding := _encoding(kind)) is None or (size := kind.attributes["DW_AT_byte_size"].value) >= 4:
        return argument
    return argument._replace(bits=8 * size, signed=encoding in _SIGNED, boolean=encoding == _BOOLEAN)


def _is_callable(symbol: Any) -> bool:
    kind = symbol["st_info"]
    return symbol["st_shndx"] != "SHN_UNDEF" and kind["bind"] != "STB_LOCAL" and kind["type"] != "STT_OBJECT"


def _parameters(function: Any) -> list[Any]:
    return [child for child in function.iter_children() if child.tag == "DW_TAG_formal_parameter"]


def _described(bits: int | None) -> str:
    return f"a number (bits = {bits})" if bits else "a pointer (bytes = ...)"


def _type(entry: Any) -> Any:
    """Past typedefs and qualifiers. None for void."""
    while "DW_AT_type" in entry.attributes:
        entry = entry.get_DIE_from_attribute("DW_AT_type")
        if entry.tag.removeprefix("DW_TAG_") not in _TRANSPARENT:
            return entry
    return None


def _encoding(kind: Any) -> int | None:
    return kind.attributes["DW_AT_encoding"].value if kind.tag == "DW_TAG_base_type" else None


def _kind(entry: Any) -> str:
    if (kind := _type(entry)) is None:
        return "nothing"
    if kind.tag == "DW_TAG_pointer_type":
        return _described(None)
    if kind.tag in ("DW_TAG_base_type", "DW_TAG_enumeration_type") and _encoding(kind) != _FLOAT:
        return _described(8 * kind.attributes["DW_AT_byte_size"].value)
    return "a structure or a float"
