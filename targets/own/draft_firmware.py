"""Drafts the description of a function, from its C files or from a prebuilt program."""

import json
import os
import re
from collections.abc import Sequence
from math import prod
from pathlib import Path
from typing import Any

from sidelab.firmware.compilation import mark_headers
from sidelab.lab.errors import SidelabError, UsageError
from sidelab.lab.support.source_lines import name_of
from sidelab.lab.support.tools import run_zig
from sidelab.targets.own.function import FunctionTarget
from sidelab.targets.own.program import Program
from sidelab.targets.own.prototype import Prototypes, is_signed, number_bits, parameters_of, type_of
from sidelab.targets.own.toml_tables import Section
from sidelab.targets.soc import SocTarget, gateware_of

_SOURCES = (".c", ".S", ".h")
_GUESSED_BYTES = 16
#: By the words in a parameter's name.
_SECRET = re.compile(
    r"(?<!pub)(?<!pub_)(?<!public_)key|secret|priv|seed|scalar|exponent|ctx|\b(sk|dk|k|ss)\b"
)
_RANDOM, _FRESH = re.compile(r"rand|rnd|coins"), re.compile(r"(?<!un)mask(?!ed)|fresh")
_UPDATED = re.compile(r"state|buf|block|data|inout")
_RESULT = re.compile(r"out|res|dst|dest|\b(sk|dk|ss)\b")
_LENGTH = re.compile(r"len|size|bytes|count|^n$|^num")
_HEAD = "# A draft: check each role and size. Paths start from this file's folder.\n\n[firmware]"
_PREPARE = """
# If random bytes are no valid key or context, give that argument the role "internal", and have it made:
# [[firmware.prepare]]
# function = "make_key"
# arguments = ["{}", {{ name = "seed", role = "secret", bytes = 32 }}]"""


def draft_firmware(paths: Sequence[Path], include: Sequence[Path], function: str | None, folder: Path) -> str:
    """`paths` are C and assembly files, or one ELF. The description will lie in `folder`."""

    def named(path: Path) -> str:
        return json.dumps(
            Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix(), ensure_ascii=False
        )

    if missing := [path for path in [*paths, *include] if not path.exists()]:
        raise UsageError(f"there is no file {missing[0]}")
    table, lengths = Section("new firmware", {"elf": str(paths[0].resolve())}), {}
    paths = [file for path in paths for file in (sorted(path.glob("*.[cS]")) or [path])]
    if all(path.suffix in _SOURCES for path in paths):
        lines = [f"files = [{', '.join(map(named, paths))}]"]
        lines += [f"include = [{', '.join(map(named, include))}]"] if include else []
        target = _without_a_function(paths, include)
        elf = SocTarget.build(target).elf or b""
        functions = Prototypes(elf, target.sources.names).functions
        function = _chosen(table, function, list(functions))
        lengths = _declared_lengths(target, functions[function])
    elif len(paths) == 1 and not include:
        program, lines = Program(table, Path()), [f"elf = {named(paths[0])}"]
        functions, names = program.prototypes.functions, [label.name for label in program.labels]
        if not names and not re.fullmatch("0x[0-9a-fA-F]+", function or ""):
            program.refuse("has no symbols, so give the function's address as `top=`, such as 0x80000124")
        if names and not (function or "").startswith("0x"):
            linked = [
                name for name in functions if name in names and "DW_AT_external" in functions[name].attributes
            ]
            function = _chosen(table, function, names if function or not linked else linked)
    else:
        raise UsageError("`new firmware FOLDER FILE...` takes .c and .S files, or else one ELF file")
    assert function
    lines.append(f"function = {function if function.startswith('0x') else json.dumps(function)}")
    return "\n".join([_HEAD, *lines, *_call(table, functions.get(function), lengths), ""])


def _without_a_function(paths: Sequence[Path], include: Sequence[Path]) -> FunctionTarget:
    """The linker discards all of its code, and keeps the prototypes."""
    firmware = {
        **{"files": [path.resolve() for path in paths], "include": [path.resolve() for path in include]},
        **{"function": "sidelab_none", "arguments": [], "returns": {"bits": 32}},
    }
    return type("new firmware", (FunctionTarget,), {"firmware": firmware})()


def _chosen(table: Section, function: str | None, names: list[str]) -> str:
    if function is None:
        if len(others := [name for name in names if name != "main"] or names) != 1:
            table.fail(f"choose the function with `top=`; valid: {', '.join(others[:60]) or 'none'}")
        return others[0]
    table.check_choice("function", function, names)
    return function


def _declared_lengths(target: FunctionTarget, function: Any) -> dict[int, int]:
    """The 16 of a parameter `key[16]`, by its place. Debugging information knows only a pointer there."""
    files, arguments = target.compilation(gateware_of(target.recipe)[1])
    options = [each for each in arguments if each not in files and not each.startswith(("-Wl", "-g"))]
    del options[options.index("-o") : options.index("-o") + 2]
    files = mark_headers(files) | files
    source = name_of(function.cu.get_top_DIE())
    text = run_zig([*options, "-E", "-P", source, "-o", "sidelab.i"], files, "sidelab.i").decode("latin-1")
    names, written = {name_of(each) for each in parameters_of(function)}, dict[int, str]()
    for declaration in re.findall(rf"\b{name_of(function)}\s*\(([^;{{]*)\)\s*{{", text) + re.findall(
        rf"\b(?:void|int|\w+_t)\s+{name_of(function)}\s*\(([^;{{]*)\)\s*;", text
    ):
        for place, parameter in enumerate(declaration.split(",")):
            length = re.search(r"\[\s*(?:(?:static|const|restrict)\s+)*([^\]]*[^\]\s])\s*\]", parameter)
            if length and names.isdisjoint(re.findall(r"\w+", length[1])):
                written.setdefault(place, length[1])
    if not written:
        return {}
    # The compiler works them out, since they may be any constant expressions.
    asked = "".join(
        f'__asm__ volatile("# length {place} %0" :: "i"({each}));' for place, each in written.items()
    )
    code = f"{text}\nvoid sidelab_lengths(void) {{ {asked} }}\n".encode("latin-1")
    try:
        assembly = run_zig([*options, "-S", "lengths.c", "-o", "lengths.s"], {"lengths.c": code}, "lengths.s")
    except SidelabError:
        return {}
    return {int(place): int(length) for place, length in re.findall(rb"# length (\d+) (\d+)", assembly)}


def _call(table: Section, function: Any, lengths: dict[int, int]) -> list[str]:
    if function is None:
        return [
            "# The program does not say what the function takes, so this is only an example.",
            'arguments = [\n    { name = "out", role = "output", bytes = 16 },',
            '    { name = "key", role = "secret", bytes = 16 },',
            '    { name = "data", role = "public", bytes = 16 },\n]',
        ]
    entries = [
        _argument(table, each, place, lengths.get(place))
        for place, each in enumerate(parameters_of(function))
    ]
    lines, returned = ["arguments = [", *(f"    {entry}" for entry in entries), "]"], type_of(function)
    has_output = any(re.search('output"|in_place', entry) for entry in entries)
    if returned is not None and (bits := number_bits(returned)):
        is_status = has_output and bits == 32 and is_signed(returned)
        lines.append(
            f"returns = {{ bits = {bits}{', expect = 0 }  # any other is a rejection' if is_status else ' }'}"
        )
    elif not has_output:
        lines.append(
            '# Nothing looks like an output. Give an argument in_place = true, or the role "output".'
        )
    secrets = re.findall(r'name = "(\w+)", role = "secret", bytes', "".join(entries))
    if not any('role = "secret"' in entry for entry in entries):
        lines.append('# Nothing looks like a secret. Leakage tests need an argument with the role "secret".')
    return [*lines, _PREPARE.format(secrets[0])] if secrets else lines


def _argument(table: Section, parameter: Any, place: int, length: int | None) -> str:
    name, kind = name_of(parameter).replace("?", f"argument_{place + 1}"), type_of(parameter)
    words = name.lower()
    spaced = f"{words} {words.replace('_', ' ')}" if "pub" not in words else ""
    roles = {"fresh": _FRESH.search(words), "random": _RANDOM.search(words), "secret": _SECRET.search(spaced)}
    role = next(filter(roles.get, roles), "public")
    if bits := number_bits(kind):
        if _LENGTH.search(words):
            wide = ", bits = 64" if bits == 64 else ""
            return f'{{ name = "{name}", value = {_GUESSED_BYTES}{wide} }},  # the value is a guess'
        return f'{{ name = "{name}", role = "{role}", bits = {bits} }},'
    if kind.tag != "DW_TAG_pointer_type":
        table.fail(f"{name} is a structure or a float; wrap the function in one that takes a pointer to it")
    held, constant = type_of(kind), _is_constant(kind)
    if held is not None and held.tag == "DW_TAG_subroutine_type":
        table.fail(f"{name} points to a function; wrap the function in one that passes it")
    each = _bytes_of(held)
    is_whole = each and held.tag in ("DW_TAG_structure_type", "DW_TAG_union_type")
    size = (each or 1) * (
        length or (1 if is_whole else 2 if each > _GUESSED_BYTES else _GUESSED_BYTES // (each or 1))
    )
    is_input = constant or (role != "public" and not _RESULT.search(spaced))
    updated = not constant and (is_whole or _UPDATED.search(words)) and not _RESULT.search(spaced)
    updated = updated and role != "fresh"
    if not is_input and not updated:
        role = "secret-output" if role == "secret" else "output"
    entry = f'{{ name = "{name}", role = "{role}", bytes = {size}{", in_place = true" if updated else ""} }},'
    return entry if length or is_whole else f"{entry}  # the size is a guess"


def _is_constant(pointer: Any) -> bool:
    entry = pointer
    while "DW_AT_type" in entry.attributes and (entry is pointer or entry.tag != "DW_TAG_pointer_type"):
        if (entry := entry.get_DIE_from_attribute("DW_AT_type")).tag == "DW_TAG_const_type":
            return True
    return False


def _bytes_of(kind: Any) -> int:
    """0 if the type does not say."""
    if kind is None or kind.tag != "DW_TAG_array_type":
        return getattr(kind and kind.attributes.get("DW_AT_byte_size"), "value", 0)
    bounds = [child.attributes for child in kind.iter_children()]
    counts = (
        each["DW_AT_count"].value
        if "DW_AT_count" in each
        else getattr(each.get("DW_AT_upper_bound"), "value", -1) + 1
        for each in bounds
    )
    return int(prod(counts) * _bytes_of(type_of(kind)))
