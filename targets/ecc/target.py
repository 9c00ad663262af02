from sidelab.gateware.curve.binary_curve import binary_curve
from sidelab.gateware.curve.model import Model
from sidelab.gateware.curve.recodings import RECODINGS
from sidelab.gateware.curve.weierstrass import weierstrass
from sidelab.targets.ecc import protections
from sidelab.targets.ecc.accelerated import AcceleratedTarget, accelerator_settings
from sidelab.targets.ecc.curves import CURVES, BinaryCurve, PrimeCurve
from sidelab.targets.target import Setting


class EccTarget(AcceleratedTarget):
    name = "ecc"
    summary = "elliptic-curve scalar multiplication on a programmable accelerator"
    settings = (
        Setting("curve", "p256", "the curve", tuple(CURVES)),
        *accelerator_settings((*RECODINGS, "eac")),
    )
    protections = (protections.LADDER, protections.UNIFIED, *protections.FOR_ANY_GROUP)

    @property
    def group(self) -> PrimeCurve | BinaryCurve:
        return CURVES[self.values["curve"]]

    @property
    def model(self) -> Model:
        curve = self.group
        return (binary_curve if curve.field.binary else weierstrass)(curve.field, curve.a, curve.b)
