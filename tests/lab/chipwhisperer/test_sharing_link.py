"""The shares of `mask` over the serial line, on a virtual scope."""

import pytest

from sidelab.campaigns.run import run
from sidelab.lab.bench import open_bench
from sidelab.targets.lattice.mlkem import MlKemTarget

pytestmark = pytest.mark.chipwhisperer


@pytest.mark.slow
def test_a_board_takes_a_plain_key_and_gives_a_plain_secret():
    options = {"settings": {"level": 512}, "protect": ["mask", "dmr"], "seed": 1}
    (answer,) = run("mlkem", bench=open_bench("virtual-husky", gain=20), **options).results
    assert answer.outputs == MlKemTarget({"level": 512}).operation().reference(answer.inputs)
