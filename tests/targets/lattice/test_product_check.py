"""`product-check` on the KEMs: what raises its alarm, and what must not."""

import pytest

from sidelab.campaigns.faults import fault_attack, faults
from sidelab.campaigns.run import run

pytestmark = pytest.mark.slow
SMALL = {"level": 512}
COMMAND = "ntt.sequencer_left,ntt.sequencer_right"


def test_a_zeroed_product_passes_zero_check(tmp_path):
    result = fault_attack("newhope", "zero-product", protect=["zero-check"], seed=1, folder=tmp_path)
    assert result.verified and not result.values()["alarms"]


@pytest.mark.parametrize("operation", ["encaps", "decaps"])
def test_wrong_factors_raise_the_alarm_only_without_a_long_term_key(tmp_path, operation):
    result = faults(
        "mlkem",
        200,
        settings=SMALL,
        protect=["product-check"],
        operation=operation,
        scope=COMMAND,
        window="pointwise-product",
        follow=0,
        seed=1,
        jobs=1,
        folder=tmp_path,
    )
    assert result.counts["SDC"] > 10
    assert (
        (sum(result.detected.values()) > 10) if operation == "encaps" else not any(result.detected.values())
    )


def test_products_that_are_rightly_zero_raise_no_alarm():
    inputs = [{"pk": "00" * 1824}, {"pk": "01" + "00" * 1823}]
    results = run("newhope", protect=["product-check"], operation="encaps", inputs=inputs).results
    assert [each.agrees for each in results] == [True, True]
