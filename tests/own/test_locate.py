import numpy as np
import pytest
from scipy.stats import chi2_contingency
from vcd.reader import TokenKind, tokenize

from sidelab.analysis.counted import pooled_t
from sidelab.campaigns.experiment import Experiment
from sidelab.campaigns.faults import faults, replay_fault
from sidelab.campaigns.locate import locate
from sidelab.campaigns.resume import resume
from sidelab.campaigns.tvla import tvla
from sidelab.lab import activity
from sidelab.lab.bench import Window
from sidelab.lab.errors import SidelabError
from sidelab.lab.sim.layout import lane_bits
from sidelab.lab.sim.transposing import planes_as_words, words_as_planes
from sidelab.lab.watched import WIRE
from support.own_designs import AES, small_core
from support.software import SoftwareTarget


@pytest.mark.parametrize("lanes", [128, 512])
def test_words_become_planes_and_words_again(rng, lanes):
    words = rng.integers(1 << 32, size=(lanes, 3), dtype=np.uint32)
    planes = words_as_planes(words)
    assert (np.unpackbits(words.view(np.uint8), axis=1, bitorder="little") == lane_bits(planes).T).all()
    assert (planes_as_words(planes) == words).all()


def test_the_statistic_of_toggles_is_the_root_of_chi_squared():
    counts, toggles = np.array([500, 700]), np.array([100, 210])
    expected = chi2_contingency([toggles, counts - toggles], correction=False).statistic
    assert pooled_t(counts, toggles, toggles) ** 2 == pytest.approx(expected)
    assert pooled_t(counts, counts, counts) == 0


def test_toggles_equal_a_naive_count_when_windows_begin_apart(rng):
    """The second multiplication comes sooner or later, by the exponent."""
    experiment = Experiment.plan(
        SoftwareTarget(), {"seed": 1, "inputs": [{"exponent": 128 + 3 * i} for i in range(1, 41)]}
    )
    design, count, groups = experiment.target.design, 40, rng.integers(2, size=40).astype(np.uint8)
    executions = experiment.executions(range(count))
    counted = activity.Activity(design, Window(2, 2, 2), 2000)
    counted.add(executions, groups)

    simulation = counted.watched.booted()
    design.driver.start(simulation, executions[np.arange(simulation.lanes) % count])
    planes = simulation.run(2000, until=design.probes.done, record=[design.probes.trigger, WIRE]).planes
    expected, starts = np.zeros_like(counted.toggles), set()
    for lane, outcome in enumerate(experiment.bench.execute(design, executions, 2000)):
        bit, word = divmod(lane, simulation.layout.plane_words)
        levels = planes[:, :, word] >> bit & 1
        first, end = outcome.phases[outcome.phases[:, 0] == 2][1, 1:] + levels[:, 0].argmax()
        expected[: end - first, groups[lane]] += levels[first:end, 1:] ^ levels[first - 1 : end - 1, 1:]
        starts.add(first)
    assert len(starts) > 3 and expected.any() and (counted.toggles == expected).all()


def test_nothing_is_found_where_the_secret_is_not_used(tmp_path):
    body = "reg [7:0] q = 0; always @(posedge clk) q <= q + e; assign y = q;"
    assert not locate(small_core(tmp_path, body), seed=1, jobs=1, folder=tmp_path / "secret").leaks
    found = locate(small_core(tmp_path, body), seed=1, jobs=1, contrast="input", folder=tmp_path / "input")
    assert found.signals[0].name == "q" and found.signals[0].leaks


def test_a_window_that_is_too_long_is_not_called_clean(tmp_path, monkeypatch):
    body = """reg [7:0] count = 0, late = 0;
    always @(posedge clk) begin count <= count + 1; if (count == 100) late <= d; end
    assign y = late;"""
    target = small_core(tmp_path, body, core="cycles = 120")
    monkeypatch.setattr(activity, "MAX_CELLS", 2000)
    early = locate(target, seed=1, jobs=1, folder=tmp_path / "early")
    assert early.finding == "inconclusive" and "--window" in early.report().verdict
    late = locate(target, seed=1, jobs=1, window="80:110", folder=tmp_path / "late")
    assert (late.signals[0].name, late.signals[0].first_cycle) == ("late", 92)


def test_a_core_that_never_ends_is_reported(tmp_path):
    target = small_core(tmp_path, "assign y = d + e;", core="cycles = 50\nmax_cycles = 10")
    with pytest.raises(SidelabError, match="no execution came to its end"):
        locate(target, jobs=1, folder=tmp_path / "run")


@pytest.mark.parametrize("campaign", [locate, tvla])
def test_a_core_that_stands_still_is_not_called_clean(campaign, tmp_path):
    body = "reg [7:0] q = 0; reg enabled = 0; always @(posedge clk) if (enabled) q <= d; assign y = q;"
    with pytest.raises(SidelabError, match="seems to stand still"):
        campaign(small_core(tmp_path, body, core="cycles = 2"), jobs=1, folder=tmp_path / "run")


def test_a_resumed_run_ranks_the_same(tmp_path):
    whole = locate(AES, 1500, seed=1, jobs=1, folder=tmp_path / "run")
    for path in [tmp_path / "run/result.json", *(tmp_path / "run/activity").iterdir()]:
        path.unlink()
    assert resume(tmp_path / "run", jobs=2).values() == whole.values()
    assert not any("sidelab" in signal.name + signal.source for signal in whole.signals)


def changes(path):
    """The values of each variable, by its full name and the time."""
    scopes, names, values, time = [], {}, {}, 0
    with path.open("rb") as file:
        for token in tokenize(file):
            match token.kind:
                case TokenKind.SCOPE:
                    scopes.append(token.data.ident)
                case TokenKind.UPSCOPE:
                    scopes.pop()
                case TokenKind.VAR:
                    names[token.data.id_code] = ".".join([*scopes, token.data.reference])
                case TokenKind.CHANGE_TIME:
                    time = token.data
                case TokenKind.CHANGE_VECTOR | TokenKind.CHANGE_SCALAR:
                    values.setdefault(names[token.data.id_code], {})[time] = token.data.value
    return values


def test_the_waveform_shows_an_encryption(tmp_path):
    inputs = [{"key": "000102030405060708090a0b0c0d0e0f", "plaintext": "00112233445566778899aabbccddeeff"}]
    locate(AES, 128, inputs=inputs, seed=1, jobs=1, vcd=tmp_path / "aes.vcd", folder=tmp_path / "run")
    values = changes(tmp_path / "aes.vcd")
    # FIPS 197, C.1: the start of round 1, and the output.
    assert values["top.state"][10] == 0x00102030405060708090A0B0C0D0E0F0
    assert values["top.ciphertext"][2110] == 0x69C4E0D86A7B0430D8CDB78070B4C55A
    assert "top.sbox.out" in values
    with pytest.raises(SidelabError, match="exists already"):
        locate(AES, vcd=tmp_path / "aes.vcd")


def test_the_waveform_of_a_fault_parts_from_the_good_one_where_it_strikes(tmp_path):
    faults(AES, 10, scope="state", seed=1, jobs=1, folder=tmp_path / "run")
    fault = replay_fault(tmp_path / "run", 3, vcd=tmp_path / "fault.vcd").fault
    values, time = changes(tmp_path / "fault.vcd"), 10 * fault.cycle
    good, faulty = values["good.state"], values["faulty.state"]
    assert {t: v for t, v in good.items() if t < time} == {t: v for t, v in faulty.items() if t < time}
    assert good[max(t for t in good if t <= time)] ^ faulty[time] == 1 << fault.bit
