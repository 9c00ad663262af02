from sidelab.gateware.curve.genus2 import genus2
from sidelab.gateware.curve.model import Model
from sidelab.gateware.curve.recodings import RECODINGS
from sidelab.targets.ecc import protections
from sidelab.targets.ecc.accelerated import AcceleratedTarget, accelerator_settings
from sidelab.targets.hecc.jacobian import GENERIC_1271, Jacobian

# A table of eight divisors would leave the formulas too few registers.
_RECODINGS = tuple(name for name, recoding in RECODINGS.items() if not recoding.bases and recoding.width < 5)


class HeccTarget(AcceleratedTarget):
    name = "hecc"
    summary = "scalar multiplication on a genus-2 Jacobian over GF(2^127 - 1), on the curve accelerator"
    settings = accelerator_settings(_RECODINGS)
    protections = protections.FOR_ANY_GROUP
    least_registers = 64
    code_words = 2048

    @property
    def group(self) -> Jacobian:
        return GENERIC_1271

    @property
    def model(self) -> Model:
        return genus2(GENERIC_1271.field, GENERIC_1271.f)
