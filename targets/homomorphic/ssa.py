"""The `ssa` target: Schönhage-Strassen multiplication of very long integers."""

from functools import cached_property

from sidelab.gateware.accelerator import CoreSpec
from sidelab.gateware.ssa import core
from sidelab.gateware.ssa.plan import DIGIT_BITS, ELEMENTS, LANES, MAX_BITS, MIN_BITS, Plan, Stage
from sidelab.lab.errors import UsageError
from sidelab.targets.attacks import CorrelationAttack
from sidelab.targets.fields import Field, Integer, Role, Values
from sidelab.targets.headers import c_header
from sidelab.targets.homomorphic.attacks.chosen_factor import DIGEST
from sidelab.targets.homomorphic.base import HomomorphicTarget, ram_for
from sidelab.targets.soc import cpu_setting
from sidelab.targets.target import Operation, Recipe, Setting

#: Without a choice of lanes, there is one for this many points.
_POINTS_A_LANE = 4096


class SsaTarget(HomomorphicTarget):
    name = "ssa"
    summary = "Schönhage-Strassen multiplication, on a hypercube of processing elements"
    settings = (
        Setting("bits", MIN_BITS, f"of an operand: {MIN_BITS} to {MAX_BITS}"),
        Setting("elements", 1, "processing elements", ELEMENTS, smallest=1),
        Setting("lanes", 0, "points that an element takes in a cycle; 0 grows with the size", (0, *LANES)),
        cpu_setting("standard"),
    )

    @cached_property
    def plan(self) -> Plan:
        bits, elements, lanes = (self.values[name] for name in ("bits", "elements", "lanes"))
        try:
            return Plan(bits, elements, lanes or max(1, Plan(bits).points // _POINTS_A_LANE))
        except ValueError as error:
            raise UsageError(str(error)) from None

    def base_recipe(self) -> Recipe:
        plan = self.plan
        # All sizes with one length of transform share a core.
        bits = plan.points // 2 * DIGIT_BITS
        arguments = {"bits": bits, "elements": plan.elements, "lanes": plan.lanes}
        cores = {"ssa": CoreSpec("sidelab.gateware.ssa.core:SsaCore", arguments)}
        # Two operands, the product, and its twin under `dmr`.
        return Recipe(self.values["cpu"], ram_for(6 * bits // 8), cores).adding(
            "ssa/ssa.c", "lattice/compare.c"
        )

    def generated_files(self) -> dict[str, str]:
        plan = self.plan
        defines = {
            **{
                f"SSA_{name}": getattr(core, name)
                for name in ("COMMAND", "OPERAND_A", "OPERAND_B", "PRODUCT")
            },
            **{f"SSA_{s.name}": core.command(plan, s) for s in (Stage.POINTWISE, Stage.INVERSE, Stage.CARRY)},
            "SSA_FORWARD": core.command(plan, Stage.FORWARD_A, Stage.FORWARD_B),
            "SSA_POINTS": plan.points,
        }
        return {"ssa_core.h": c_header(defines)}

    def define_operations(self) -> tuple[Operation, ...]:
        bits = self.plan.bits
        a, b = Field("a", Integer(bits), Role.SECRET), Field("b", Integer(bits))
        product = Field("product", Integer(2 * bits), Role.SECRET)

        def mul(inputs: Values) -> Values:
            return {"product": inputs["a"] * inputs["b"]}

        stages = ("forward-transform", "pointwise-product", "inverse-transform", "carry-recovery")
        phases, limit = self._phases("load", *stages, "store"), self._cycle_limit(100 * self.plan.points)
        return (Operation("mul", (a, b), (product,), mul, limit, phases, published=(DIGEST,)),)

    def correlation_attacks(self) -> tuple[CorrelationAttack, ...]:
        from sidelab.targets.homomorphic.attacks.ssa_correlation import CarryAttack

        return (CarryAttack(self),)
