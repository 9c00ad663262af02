import pytest

from sidelab.targets.ecc import EccTarget
from sidelab.targets.hecc import HeccTarget

# Each is one Verilator build, so they share out the settings between them.
DESIGNS = {
    "binary": ({}, []),
    "p192": ({"curve": "p192", "multipliers": 2, "blocks": 1}, ["balanced-multiplier"]),
    "p384": ({"curve": "p384", "multipliers": 3, "blocks": 4, "inversion": "unit"}, []),
    "naf": ({"recoding": "naf", "word_bits": 64}, ["random-addresses"]),
    "naf3": ({"recoding": "naf3", "word_bits": 128, "inversion": "unit"}, []),
    "naf4": ({"recoding": "naf4", "multipliers": 4, "blocks": 4}, ["random-addresses"]),
    "naf5": ({"recoding": "naf5", "curve": "secp256k1"}, ["balanced-multiplier"]),
    "fixed3": ({"recoding": "fixed3", "curve": "p192", "blocks": 8}, []),
    "fixed4": (
        {"recoding": "fixed4", "curve": "p192", "blocks": 4, "word_bits": 64},
        ["balanced-multiplier"],
    ),
    "fixed5": ({"recoding": "fixed5", "curve": "p192"}, ["random-addresses"]),
    "dbns": ({"recoding": "dbns", "curve": "p192", "blocks": 1, "word_bits": 64}, []),
    "dbns-random": ({"recoding": "dbns-random"}, []),
    "mbns": ({"recoding": "mbns", "curve": "secp256k1"}, []),
    "mbns-random": ({"recoding": "mbns-random", "curve": "p192"}, ["random-addresses"]),
    "eac": ({"recoding": "eac"}, []),
    "k233": ({"curve": "k233"}, []),
    "b233": (
        {"curve": "b233", "recoding": "naf3", "inversion": "unit", "blocks": 4},
        ["balanced-multiplier"],
    ),
    "hecc": ({}, []),
    "hecc-wide": (
        {"multipliers": 12, "recoding": "naf4", "word_bits": 128, "blocks": 1},
        ["random-addresses"],
    ),
}


@pytest.fixture(scope="session")
def design():
    def target(name, *protect, **settings):
        own_settings, own_protect = DESIGNS[name]
        kind = HeccTarget if name.startswith("hecc") else EccTarget
        return kind({**own_settings, **settings}, [*own_protect, *protect])

    return target
