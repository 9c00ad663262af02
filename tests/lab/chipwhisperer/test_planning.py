"""The parts of the bench that need neither a scope nor its package."""

import math
import sys

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from sidelab.campaigns.cli import main
from sidelab.campaigns.glitch.space import Space
from sidelab.lab.bench import Window
from sidelab.lab.chipwhisperer import package
from sidelab.lab.chipwhisperer.frames import crc8, unstuffed
from sidelab.lab.chipwhisperer.glitcher import Pulses
from sidelab.lab.chipwhisperer.models import HUSKY, LITE, MODELS, NANO, PRO, plan
from sidelab.lab.chipwhisperer.recorder import _gathered
from sidelab.lab.errors import UsageError
from sidelab.targets.registry import load_target
from support.hardware import write_target

UNEVEN = st.lists(st.integers(0, 400_000), min_size=2, max_size=12, unique=True).map(
    lambda ends: list(zip(sorted(ends)[::2], sorted(ends)[1::2], strict=False))
)
EVEN = st.builds(
    lambda count, size, gap, wobble: [
        (n * (size + gap) + n % wobble, n * (size + gap) + size) for n in range(count)
    ],
    *(st.integers(2, 40), st.integers(3, 4000), st.integers(0, 9000), st.integers(1, 3)),
)


@given(
    st.sampled_from([model for model in MODELS.values() if model is not NANO]),
    UNEVEN | EVEN,
    st.sampled_from([7.37e6, 15e6, 29.5e6]),
)
def test_shots_fit_the_scope_and_give_exactly_the_wanted_samples(model, spans, rate):
    shots = plan(model, spans, rate)
    for shot in shots:
        if shot.streamed:
            assert rate <= dict(model.stream_rates)[shot.bits]
        else:
            assert shot.samples * shot.segments <= (
                model.buffer if shot.segments == 1 else model.segment_buffer
            )
            assert shot.segments == 1 or shot.period >= shot.samples + 10
    taken = [(shot, np.concatenate([np.arange(*span) for span in shot.spans])) for shot in shots]
    assert np.array_equal(_gathered(taken, spans), np.concatenate([np.arange(*span) for span in spans]))


def test_each_scope_takes_a_long_operation_its_best_way():
    whole, parts = [(0, 1_124_157)], [(42 + 4204 * bit, 106 + 4204 * bit) for bit in range(256)]
    assert [(shot.streamed, shot.bits) for shot in plan(HUSKY, whole, 7.37e6)] == [(True, 12)]
    assert [(shot.streamed, shot.bits) for shot in plan(HUSKY, whole, 15e6)] == [(True, 8)]
    assert [shot.streamed for shot in plan(PRO, whole, 7.37e6)] == [True]
    assert [shot.segments for shot in plan(HUSKY, parts, 29.5e6)] == [256]
    assert len(plan(LITE, whole, 7.37e6)) == 47


@given(st.integers(1, 3), st.none() | st.integers(3, 5), st.integers(0, 30), st.none() | st.integers(31, 60))
def test_a_phase_window_joins_its_visits(first, last, start, end):
    phases = np.array([(1 + n % 2, 10 * n, 10 * n + 10) for n in range(10)])
    visits = [range(20 * n + 10, 20 * n + 20) for n in range(5)][first - 1 : last]
    spans = Window(2, first, last, start, end).spans(phases)
    assert [c for span in spans for c in range(*span)] == [c for visit in visits for c in visit][start:end]


def test_frames_that_the_package_was_seen_to_accept():
    assert crc8(b"123456789") == 0xC3
    assert unstuffed(bytes.fromhex("047204de04beeff0")).hex() == "7204de00beeff0"


@given(st.integers(1, 3000), st.integers(0, 500))
def test_a_grid_has_distinct_points_within_its_ranges(most, last_cycle):
    space = Space.parse("5:40", -10, (0, last_cycle), "grid")
    steps = space.grid(most)
    points = {space.on_grid(steps, index) for index in range(math.prod(steps))}
    assert min(most, 88 * (last_cycle + 1)) // 2 <= len(points) == math.prod(steps) <= most
    assert all(
        5 <= width <= 40 and offset == -10 and 0 <= cycle <= last_cycle for width, offset, cycle in points
    )


def test_glitches_that_could_hold_the_crowbar_on_are_refused():
    Pulses("voltage", repeat=36).require_safe(7.37e6)
    Pulses("clock", repeat=8192).require_safe(7.37e6)
    with pytest.raises(UsageError, match="can destroy the crowbar"):
        Pulses("voltage", repeat=37).require_safe(7.37e6)
    with pytest.raises(UsageError, match="`width=` must rise"):
        Space.parse("10:60", 0, (0, 0), "grid")


@pytest.mark.parametrize("command", [["capture", "ecc"], ["glitch", "ecc"], ["doctor"]])
@pytest.mark.parametrize("bench", ["chipwhisperer", "virtual-lite"])
def test_without_the_extra(monkeypatch, tmp_path, command, bench):
    monkeypatch.setitem(sys.modules, "chipwhisperer", None)
    package.chipwhisperer.cache_clear()
    done = CliRunner().invoke(main, [*command, "--bench", bench], catch_exceptions=False)
    assert done.exit_code == 1 and "pip install 'sidelab[chipwhisperer]'" in done.output
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"extra": "buad = 9600"}, "Did you mean 'baud'"),
        ({"protocol": "cw305-registers", "board": "cw312-a35"}, "no USB port of its own"),
        ({"extra": "reset = true"}, "nRST does not reach"),
        ({"board": "arty"}, "unknown board"),
    ],
)
def test_mistakes_in_a_bitstream_target(tmp_path, changes, cause):
    with pytest.raises(UsageError, match=cause):
        load_target(write_target(tmp_path, **changes))


def test_a_bitstream_cannot_be_simulated(tmp_path):
    done = CliRunner().invoke(main, ["capture", write_target(tmp_path)], catch_exceptions=False)
    assert done.exit_code == 1 and "--bench chipwhisperer" in done.output
