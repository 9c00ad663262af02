"""The arguments of a user's C function, and the code that calls it with them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sidelab.targets.fields import Bytes, Field, Integer, Role
from sidelab.targets.own.toml_tables import MAX_FIELD_BITS, Section

#: The key that describes the return value.
RETURNED = "returns"
_INPUTS = {"secret": Role.SECRET, "public": Role.PUBLIC, "random": Role.RANDOM}
_OUTPUTS = {"output": Role.PUBLIC, "secret-output": Role.SECRET}
_SCALAR_BITS = (8, 16, 32, 64)
_GUARD_BYTES, _ALIGNMENT = 32, 16


class Argument(NamedTuple):
    name: str
    #: Of a number that is passed or returned by value. None for a pointer.
    bits: int | None
    input: Field | None = None
    output: Field | None = None
    constant: int | None = None
    returned: bool = False
    signed: bool = False
    #: A `bool` takes the lowest bit of its field, since any other value than 0 and 1 would be undefined.
    boolean: bool = False

    @property
    def c_type(self) -> str:
        if self.boolean:
            return "bool"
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
    if repeated := [name for name in names if names.count(name) > 1]:
        table.fail(f"two arguments have the name {repeated[0]}")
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


class Slot(NamedTuple):
    """Where a field is: `packed` in the wire's form, and `start` in the RAM's."""

    name: str
    packed: int
    start: int
    size: int

    @property
    def end(self) -> int:
        return self.start + self.size


class Buffers:
    """The command's input and output, in which guards surround each field to show writes past its ends."""

    def __init__(self, arguments: Sequence[Argument]) -> None:
        self.inputs, self.input_bytes = _slots(argument.input for argument in arguments)
        self.outputs, self.output_bytes = _slots(argument.output for argument in arguments)

    def slots(self) -> list[Slot]:
        """All of them, counted from the input's start."""
        offset = self.input_bytes
        return self.inputs + [
            s._replace(packed=offset + s.packed, start=offset + s.start) for s in self.outputs
        ]

    def guards(self) -> np.ndarray:
        """For each byte of the input and then the output, whether it belongs to no field."""
        guards = np.ones(self.input_bytes + self.output_bytes, bool)
        for slot in self.slots():
            guards[slot.start : slot.end] = False
        return guards

    def describe_overrun(self, written: np.ndarray) -> str:
        """`written` marks the bytes of guards that have changed."""
        first = int(written.argmax())
        slot = min(self.slots(), key=lambda slot: max(slot.start - first, first - slot.end))
        if first < slot.start:
            return f"the function wrote before the start of its argument {slot.name}"
        return (
            f"the function wrote past the end of its argument {slot.name}, which has bytes = {slot.size}; "
            "give the size that the function needs"
        )


def _slots(fields: Iterable[Field | None]) -> tuple[list[Slot], int]:
    """With the size of them all. The command's input starts 8 bytes after a multiple of 16."""
    slots, packed, start = [], 0, 8 + _GUARD_BYTES
    for field in filter(None, fields):
        slots.append(Slot(field.name, packed, start, field.encoding.size))
        packed += field.padded_size
        start += -(-field.padded_size // _ALIGNMENT) * _ALIGNMENT + _GUARD_BYTES
    return slots, start + 8


def calling_code(function: str, setup: str | None, arguments: Sequence[Argument]) -> str:
    """The declarations are weak, so that a misspelt name links and can be reported with the valid ones."""
    buffers = Buffers(arguments)
    inputs, outputs = ({s.name: s.start // 4 for s in slots} for slots in (buffers.inputs, buffers.outputs))
    types, values, before, after, returned = [], [], [], [], "void"
    for argument in arguments:
        name, bits = argument.name, argument.bits
        if argument.returned:
            returned = argument.c_type
            after.append(f"out->words[{outputs[name]}] = (uint{bits}_t)returned;")
            if bits == 64:
                after.append(f"out->words[{outputs[name] + 1}] = returned >> 32;")
        elif argument.constant is not None:
            types.append(argument.c_type)
            values.append(f"({argument.c_type}){argument.constant % (1 << 64)}ull")
        elif bits:
            types.append(argument.c_type)
            high = f" | (uint64_t)in->words[{inputs[name] + 1}] << 32" if bits == 64 else ""
            values.append(f"in->words[{inputs[name]}]{' & 1' if argument.boolean else high}")
        else:
            types.append("void *")
            place = f"out->words + {outputs[name]}" if argument.output else f"in->words + {inputs[name]}"
            values.append(f"(void *)({place})")
            if argument.input and argument.output:
                before.append(f"memcpy({place}, in->words + {inputs[name]}, {argument.input.encoding.size});")
    call = f"{f'{returned} returned = ' if after else ''}sidelab_function({', '.join(values)});"
    fields = "".join(f"{{{s.packed}, {s.start}, {s.size + -s.size % 4}}}, " for s in buffers.slots())
    body = "\n    ".join([*before, call, *after])
    return f"""/* Generated. */
#include "../runtime.h"
#include "support.h"

const struct sidelab_field sidelab_fields[] = {{{fields}{{0}}}};

{returned} sidelab_function({", ".join(types) or "void"}) __asm__("{function}") __attribute__((weak));
{f'void sidelab_users_setup(void) __asm__("{setup}") __attribute__((weak));' if setup else ""}

void sidelab_setup(void) {{ {"sidelab_users_setup();" if setup else ""} }}

status_t op_run(const struct run_in *in, struct run_out *out)
{{
    {body}
    return STATUS_OK;
}}
"""
