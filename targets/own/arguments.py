"""The arguments of a user's C function, and the code that calls it with them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sidelab.targets.fields import Bytes, Field, Integer, Role
from sidelab.targets.own.description import MAX_FIELD_BITS, Section

#: The key that describes the return value.
RETURNED = "returns"
_INPUTS = {"secret": Role.SECRET, "public": Role.PUBLIC, "random": Role.RANDOM}
_OUTPUTS = {"output": Role.PUBLIC, "secret-output": Role.SECRET}
_SCALAR_BITS = (8, 16, 32, 64)


class Argument(NamedTuple):
    name: str
    #: Of a number that is passed or returned by value. None for a pointer.
    bits: int | None
    input: Field | None = None
    output: Field | None = None
    constant: int | None = None
    returned: bool = False
    signed: bool = False

    @property
    def c_type(self) -> str:
        return f"{'' if self.signed else 'u'}int{self.bits}_t"


def read_arguments(table: Section) -> list[Argument]:
    """In the order of the call, and then the return value."""
    arguments = [
        _argument(f"{table.place} argument {number}", entry)
        for number, entry in enumerate(table.get("arguments", list), 1)
    ]
    if RETURNED in table.entries:
        section = Section(f"{table.place} {RETURNED}", table.entries[RETURNED], ("name", "role", "bits"))
        name, bits = section.identifier("name", "result"), _scalar_bits(section)
        field = Field(name, Integer(bits), _OUTPUTS[section.choice("role", _OUTPUTS, "output")])
        arguments.append(Argument(name, bits, output=field, returned=True))
    names = [argument.name for argument in arguments if argument.constant is None]
    for name in (name for name in names if names.count(name) > 1):
        table.fail(f"two arguments have the name {name}")
    if not any(argument.output for argument in arguments):
        table.fail(f'nothing is an output; give an argument the role "output", or add the key {RETURNED}')
    return arguments


def _scalar_bits(section: Section) -> int:
    section.check_choice("number of bits", bits := section.get("bits", int), _SCALAR_BITS)
    return bits


def _argument(place: str, entry: object) -> Argument:
    if isinstance(entry, Mapping) and "value" in entry:
        section = Section(place, entry, ("name", "value", "bits"))
        bits = _scalar_bits(section) if "bits" in entry else 32
        value = section.number("value", -(1 << bits - 1), (1 << bits) - 1)
        return Argument(section.identifier("name", "constant"), bits, constant=value)
    section = Section(place, entry, ("name", "role", "bytes", "bits", "in_place", "value"))
    name, role = section.identifier("name"), section.choice("role", _INPUTS | _OUTPUTS)
    if ("bytes" in section.entries) == ("bits" in section.entries):
        section.fail(f"give {name} either bytes, for a buffer, or bits, for a number passed by value")
    in_place = section.get("in_place", bool, False)
    if "bits" in section.entries:
        if role in _OUTPUTS or in_place:
            section.fail(f"an output must be a buffer, so give {name} bytes")
        bits = _scalar_bits(section)
        return Argument(name, bits, Field(name, Integer(bits), _INPUTS[role]))
    encoding = Bytes(section.number("bytes", 1, MAX_FIELD_BITS // 8))
    if role in _OUTPUTS:
        return Argument(name, None, output=Field(name, encoding, _OUTPUTS[role]))
    result = Field(name, encoding, Role.SECRET if role == "secret" else Role.PUBLIC) if in_place else None
    return Argument(name, None, Field(name, encoding, _INPUTS[role]), result)


def calling_code(function: str, setup: str | None, arguments: Sequence[Argument]) -> str:
    """The declarations are weak, so that a misspelt name links and can be reported with the valid ones."""
    types, values, before, after, returned = [], [], [], "", "void"
    for argument in arguments:
        name, bits = argument.name, argument.bits
        if argument.returned:
            returned = argument.c_type
            after = f"    out->{name}[0] = {f'(uint{bits}_t)' * argument.signed}returned;\n"
            after += f"    out->{name}[1] = returned >> 32;\n" * (bits == 64)
        elif argument.constant is not None:
            types.append("uint64_t" if bits == 64 else "uint32_t")
            values.append(f"{argument.constant % (1 << 64)}ull")
        elif bits:
            types.append(argument.c_type)
            values.append(f"in->{name}[0]" + f" | (uint64_t)in->{name}[1] << 32" * (bits == 64))
        else:
            types.append("void *")
            values.append(f"(void *){'out' if argument.output else 'in'}->{name}")
            if argument.input and argument.output:
                before.append(f"    memcpy(out->{name}, in->{name}, sizeof in->{name});\n")
    call = f"{f'{returned} returned = ' * bool(after)}sidelab_function({', '.join(values)});"
    return f"""/* Generated. */
#include "runtime.h"

{returned} sidelab_function({", ".join(types) or "void"}) __asm__("{function}") __attribute__((weak));
{f'void sidelab_setup(void) __asm__("{setup}") __attribute__((weak));' * bool(setup)}

void target_init(void) {{ {"sidelab_setup();" * bool(setup)} }}

status_t op_run(const struct run_in *in, struct run_out *out)
{{
{"".join(before)}    {call}
{after}    return STATUS_OK;
}}
"""
