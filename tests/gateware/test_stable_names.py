"""The same Verilog on every Python. Whoever changes a design updates its hash here, and the changelog."""

import pytest

from sidelab.targets.registry import load_target

GATEWARE = {
    "ecc": "db5a1e0c702d774c",
    "hecc": "327ad6b402808685",
    "ntt": "c178ad0bad2d1f83",
    "newhope": "c572a8b863bec11b",
    "mlkem": "38b8b6fbc7e3943a",
    "ckks": "1d43fb53685b86c9",
    "polymul": "1699a5fe71f303c8",
}


@pytest.mark.parametrize("name", GATEWARE)
def test_the_gateware_is_that_of_stored_runs(name):
    assert load_target(name, {}, []).design.hashes()["gateware"][:16] == GATEWARE[name]
