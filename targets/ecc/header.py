"""curve_program.h: all that the firmware knows of the curve, the program and the accelerator."""

from collections.abc import Iterable

from sidelab.gateware.curve import isa
from sidelab.gateware.curve.config import bus_words
from sidelab.gateware.curve.programs import ScalarMultiplication
from sidelab.targets.ecc.chains import inverse_golden_ratio
from sidelab.targets.ecc.scalar_loop import CurveLoop


def program_header(multiplication: ScalarMultiplication, loop: CurveLoop, scalar_limit: int) -> str:
    program, config, field = multiplication.program, multiplication.config, loop.group.field
    order_bits = loop.group.order.bit_length()

    def words(bits: int) -> int:
        return -(-bits // 32)

    constants = (
        _list([program.registers[name], _number(value, field.bits)])
        for name, value in multiplication.constants.items()
    )
    definitions = {
        **{f"BUS_{address.name}": address.value for address in isa.Bus},
        **{f"ENTRY_{entry.upper()}": program.labels[entry] for entry in ("arrange", *multiplication.entries)},
        "FLAG_INVALID": isa.Flag.INVALID.value,
        "FIELD_BITS": field.bits,
        "FIELD_WORDS": words(field.bits),
        "FIELD_SIZE": _number(field.size, field.bits),
        "REGISTER_WORDS": words(config.element_bits),
        "SCALAR_WORDS": words(order_bits),
        "SCALAR_LIMIT": _number(scalar_limit, order_bits),
        "ORDER": _number(loop.group.size, order_bits),
        "INVERSE_GOLDEN_RATIO": _number(inverse_golden_ratio(32 * words(order_bits)), order_bits),
        "SEED_WORDS": isa.SEED_WORDS * config.randomized,
        "KEY_BITS": loop.bits,
        "KEY_WORDS": words(loop.bits),
        "MAY_VANISH": int(multiplication.model.may_vanish),
        "COORDINATES": len(loop.coordinates),
        "POINT_REGISTERS": _list(program.registers[name] for name in loop.coordinates),
        "REGISTER_SCALE": program.registers["scale"],
        "MODULUS_IMAGE": _list(map(hex, config.modulus_image(field))),
        "CONSTANTS": _list(constants),
        "CODE": _list(map(hex, program.words)),
    }
    return "/* Generated. */\n#pragma once\n" + "".join(f"#define {k} {v}\n" for k, v in definitions.items())


def _list(items: Iterable[object]) -> str:
    return "{" + ", ".join(map(str, items)) + "}"


def _number(value: int, bits: int) -> str:
    return _list(map(hex, bus_words(value, bits)))
