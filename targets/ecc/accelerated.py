"""What the targets on the curve accelerator share: all but the group and its formulas."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from sidelab.analysis.spa.digits import SignedDigits
from sidelab.gateware.accelerator import CoreSpec
from sidelab.gateware.curve import isa
from sidelab.gateware.curve.config import BLOCKS, WORD_BITS, Config
from sidelab.gateware.curve.model import Model
from sidelab.gateware.curve.programs import Method, ScalarMultiplication
from sidelab.gateware.curve.recodings import RECODINGS
from sidelab.lab.errors import UsageError
from sidelab.targets.attacks import CorrelationAttack
from sidelab.targets.ecc.attacks.correlation import BitByBit
from sidelab.targets.ecc.attacks.safe_error import SafeError
from sidelab.targets.ecc.chains import longest_chain
from sidelab.targets.ecc.curves import Group, draw_below, public_key
from sidelab.targets.ecc.header import program_header
from sidelab.targets.ecc.protections import CORE
from sidelab.targets.ecc.scalar_loop import CurveLoop
from sidelab.targets.fault_attacks import FaultAttack
from sidelab.targets.fields import Field, Integer, Role, Values
from sidelab.targets.soc import SocTarget, cpu_setting
from sidelab.targets.target import Operation, Recipe, Setting

#: Enough for the firmware's share of an execution on the slowest processor, and for its search for a chain.
_FIRMWARE_CYCLES = 200_000
_SEARCH_CYCLES_PER_STEP = 16_000


def accelerator_settings(recodings: tuple[str, ...]) -> tuple[Setting, ...]:
    return (
        Setting("multipliers", 1, "field multipliers", tuple(range(1, isa.MAX_MULTIPLIERS + 1)), smallest=1),
        Setting("blocks", 2, "word-by-word products that a multiplier forms in a cycle", BLOCKS, smallest=1),
        Setting("word_bits", 32, "the width of the accelerator's buses and blocks", WORD_BITS, smallest=32),
        Setting(
            "recoding", "binary", "the digits in which the scalar is taken", recodings, smallest="binary"
        ),
        Setting(
            "inversion",
            "fermat",
            "by exponentiation, or by a unit of its own",
            ("fermat", "unit"),
            smallest="fermat",
        ),
        Setting(
            "scalar_bits", 0, "the longest scalar that is taken, for short runs; 0 is the order's length"
        ),
        cpu_setting("lite"),
    )


class AcceleratedTarget(SocTarget):
    least_registers: ClassVar[int] = 32
    code_words: ClassVar[int] = 1024

    def __init__(self, settings: Mapping[str, object] | None = None, protect: Iterable[str] = ()) -> None:
        super().__init__(settings, protect)
        recoding, loop = self.values["recoding"], self.scalar_loop()
        if recoding != "binary" and loop.algorithm not in ("double-and-add", recoding):
            raise UsageError(f"the protection {loop.algorithm} needs recoding=binary, not {recoding}")
        if recoding == "eac" and loop.blinded:
            raise UsageError("the protection blind-scalar cannot be combined with recoding=eac")
        if not self.model.supports(loop.algorithm, loop.recoding.bases):
            asked = f"the protection {loop.algorithm}" if recoding == "binary" else f"recoding={recoding}"
            raise UsageError(f"{asked} is for curves over prime fields, not for {self.group.name}")

    @property
    @abstractmethod
    def group(self) -> Group: ...

    @property
    @abstractmethod
    def model(self) -> Model: ...

    def base_recipe(self) -> Recipe:
        field, order_bits = self.group.field, self.group.order.bit_length()
        if not 0 <= self.values["scalar_bits"] <= order_bits:
            raise UsageError(
                f"scalar_bits must be 1 to {order_bits} on {self.group.name}, or 0 for the full length, "
                f"not {self.values['scalar_bits']}"
            )
        arguments = {name: self.values[name] for name in ("multipliers", "blocks", "word_bits")}
        chained = self.values["recoding"] == "eac"
        recoding = RECODINGS["binary" if chained else self.values["recoding"]]
        roomy = recoding.table_size > 1 or self.values["multipliers"] > 2
        arguments |= {
            "field_bits": field.bits,
            "polynomial": field.modulus if field.binary else 0,
            "recoding": recoding.name,
            "inverter": self.values["inversion"] == "unit",
            "registers": isa.MAX_REGISTERS if roomy else self.least_registers,
            "code_words": self.code_words,
            "key_bits": 2048 if chained and longest_chain(order_bits) > 1024 else 1024,
        }
        try:
            Config(**arguments)
        except ValueError as error:
            raise UsageError(str(error)) from None
        recipe = Recipe(
            cpu=self.values["cpu"],
            cores={CORE: CoreSpec("sidelab.gateware.curve.core:CurveCore", arguments)},
            sources=("ecc/driver.c", "ecc/multiply.c"),
            options={"algorithm": "double-and-add", "order_bits": order_bits},
        )
        return recipe.adding("ecc/chain.c", ADDITION_CHAIN=1).choosing(algorithm="eac") if chained else recipe

    @property
    def config(self) -> Config:
        return Config(**self.recipe.cores[CORE].arguments)

    @property
    def scalar_limit(self) -> int:
        """Scalars run from 1 to one less than this."""
        return min(self.group.order, 1 << (self.values["scalar_bits"] or self.group.order.bit_length()))

    @property
    def least_blinding(self) -> int:
        """What is added to the scalar when the generator is off. Every point's order divides it."""
        words = int(self.recipe.defines.get("BLINDING_WORDS", 0))
        return self.group.size << 32 * words if words else 0

    def scalar_loop(self) -> CurveLoop:
        largest = (2 * self.least_blinding or self.scalar_limit) - 1
        algorithm, bits = self.recipe.options["algorithm"], largest.bit_length()
        recoding = RECODINGS[self.config.recoding]
        return CurveLoop(
            bits=longest_chain(bits) if algorithm == "eac" else bits,
            regular=algorithm not in ("double-and-add", "unified"),
            digits=SignedDigits(recoding.width, recoding.fixed) if recoding.width else None,
            blinded=self.least_blinding > 0,
            multibase=bool(recoding.bases),
            group=self.group,
            algorithm=algorithm,
            coordinates=self.model.affine,
            recoding=recoding,
        )

    @cached_property
    def multiplication(self) -> ScalarMultiplication:
        """The accelerator's program."""
        loop = self.scalar_loop()
        method = Method(loop.algorithm, "CHECK_POINT" in self.recipe.defines, long_scalars=loop.blinded)
        return ScalarMultiplication(self.model, self.config, method)

    def generated_files(self) -> dict[str, str]:
        return {"curve_program.h": program_header(self.multiplication, self.scalar_loop(), self.scalar_limit)}

    def define_operations(self) -> tuple[Operation, ...]:
        # Whole words, so that the device gets to reject what is too large.
        scalar = Field("k", Integer(-(-self.group.order.bit_length() // 32) * 32), Role.SECRET)
        point = tuple(Field(name, Integer(self.group.field.bits)) for name in self.model.affine)
        phases = ("load", *["precompute"] * (self.config.recoding != "binary"), "scalar-loop", "to-affine")
        phases += ("reload", "compare") if "DMR" in self.recipe.defines else ()
        phases += ("check-result",) if "CHECK_POINT" in self.recipe.defines else ()
        published = tuple(replace(field, name=f"public_{field.name}") for field in point)
        inputs, limit = (scalar, *point), self._max_cycles()
        return (Operation("mul", inputs, point, self._product, limit, phases, self._draw, published),)

    def correlation_attacks(self) -> tuple[CorrelationAttack, ...]:
        # A binary ladder's first step multiplies by constants alone, so the attack could not get started.
        blind_spot = self.config.binary and self.scalar_loop().algorithm == "ladder"
        return (BitByBit(self),) if self.values["recoding"] == "binary" and not blind_spot else ()

    def fault_attacks(self) -> tuple[FaultAttack, ...]:
        return (SafeError(self),)

    def _max_cycles(self) -> int:
        """As if one multiplier did every step of a doubling and an addition for each bit, twice over."""
        steps = len(self.model.double.steps) + len(self.model.add.steps)
        loop = self.scalar_loop()
        products = steps * (loop.bits + 16) + 4 * self.group.field.bits
        search = _SEARCH_CYCLES_PER_STEP * loop.bits if loop.algorithm == "eac" else 0
        return 2 * (products * (self.config.latency("mul0") + 4) + _FIRMWARE_CYCLES) + search

    def _product(self, inputs: Values) -> Values | None:
        loop = self.scalar_loop()
        point = tuple(inputs[name] for name in loop.coordinates)
        if not 0 < inputs["k"] < self.scalar_limit or max(point) >= self.group.field.size:
            return None
        if "CHECK_POINT" in self.recipe.defines and not self.group.contains(point):
            return None
        product = self.group.multiply(inputs["k"], point) or ()
        return dict(zip(loop.coordinates, product, strict=True)) if len(product) == len(point) else None

    def _draw(self, rng: np.random.Generator, given: Values) -> Values:
        names = self.model.affine
        drawn = {"k": given.get("k", 1 + draw_below(rng, self.scalar_limit - 1))}
        if any(f"public_{name}" not in given for name in names):
            point = public_key(self.group, drawn["k"]) or (0,) * len(names)
            drawn.update((f"public_{name}", value) for name, value in zip(names, point, strict=True))
        if missing := [name for name in names if name not in given]:
            if len(missing) < len(names):
                raise UsageError(
                    f"the point lacks {', '.join(missing)}: give all of its coordinates, or none"
                )
            drawn.update(zip(names, self.group.draw(rng), strict=True))
        return drawn
