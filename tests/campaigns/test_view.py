"""`view`, how plots are packed into a page, and what a report says of its own making."""

import base64
import gzip
import hashlib
import html
import json
import pickle
import re
from datetime import date
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sidelab as sl
from sidelab.campaigns import view
from sidelab.campaigns.core import provenance
from sidelab.campaigns.core.embedding import embed, extremes
from sidelab.campaigns.core.plots import Panel, Trace
from support.command_line import sidelab, sidelab_json
from support.paths import EXAMPLES

pytestmark = pytest.mark.usefixtures("without_plots")


@pytest.fixture(autouse=True)
def scratch_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def unpacked(embedded):
    """The stored values of each trace."""
    arrays = gzip.decompress(base64.b64decode(embedded.arrays))
    places = [mark["values"] for panel in json.loads(embedded.panels)["panels"] for mark in panel["marks"]]
    return [np.frombuffer(arrays, place["array"], place["length"], place["at"]) for place in places]


def made(page):
    page = page if isinstance(page, str) else Path(page, "report.html").read_text(encoding="utf-8")
    return {
        html.unescape(name): html.unescape(text)
        for name, text in re.findall("<dt>(.*)</dt><dd>(.*)</dd>", page)
    }


def sha256(content):
    return hashlib.sha256(content).hexdigest()


@given(st.lists(st.integers(-5, 5), min_size=1, max_size=40), st.integers(2, 9))
def test_extremes_are_those_of_each_bin(values, size):
    bins = [values[first : first + size] for first in range(0, len(values), size)]
    assert extremes(np.array(values), size).tolist() == [f(each) for each in bins for f in (min, max)]


def test_a_long_trace_keeps_its_peaks_and_a_short_one_beside_it_stays_whole(rng):
    long, short = rng.normal(size=1_000_003), rng.normal(size=5000)
    long[[0, 77, 78, -1]] = 50, np.nan, 70, -60
    embedded = embed([Panel([Trace(long), Trace(short)])], 100_000)
    kept, whole = unpacked(embedded)
    assert kept.nbytes + whole.nbytes <= 100_000 and embedded.bin > 1
    assert (kept.min(), kept.max()) == (-60, 70) and np.array_equal(whole, np.float32(short))


def test_a_small_signal_on_a_large_offset_survives(rng):
    values = 1e9 + rng.normal(size=100)
    assert np.array_equal(unpacked(embed([Panel([Trace(values)])], 10_000))[0], values)


def test_means_and_deviations_are_those_of_the_measured_samples(rng, monkeypatch):
    monkeypatch.setattr(view, "_STRIP_SAMPLES", 16)
    monkeypatch.setattr(view, "_BATCH_SAMPLES", 64)
    full, groups = 1e8 + rng.normal(size=(30, 50)), np.arange(30) % 2
    full[3, 40:], full[0, 7] = np.nan, np.nan
    rows = [row[:40] if number == 3 else row for number, row in enumerate(full)]
    result = sl.view(rows, groups=groups, traces=[3, 29], window="5:")
    assert result.folder is None and not list(Path().iterdir())
    assert np.array_equal(result.traces[0].values, full[3, 5:40]) and result.traces[0].first == 5
    for group, mean in enumerate(result.means):
        assert np.allclose(mean.values, np.nanmean(full[groups == group, 5:], axis=0), rtol=0, atol=1e-6)
    assert np.allclose(result.deviation.values, np.nanstd(full[:, 5:], axis=0, ddof=1))


def test_a_trace_beyond_those_averaged_is_prepared_like_them():
    traces = np.array([np.roll(np.sinc(np.arange(-100, 100) / 5), n) for n in range(9)])
    result = sl.view(traces, 2, traces="0,8", align=True, resample=2)
    assert np.argmax(result.traces[0].values) == np.argmax(result.traces[1].values) == 200
    assert ("Preparation", "resampled at 2, shifted by 0 to 16 samples") in result.facts


@pytest.mark.parametrize("traces", [np.zeros((1, 1)), np.ones((3, 40), bool), np.full((2, 40), np.inf)])
def test_any_traces_can_be_looked_at(traces):
    assert "<figure" in sl.view(traces)._repr_html_()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--traces 4", "the last is 3"),
        ("--traces 1,x", "not 'x'"),
        ("--traces 0:101", "1 to 100"),
        ("--traces 2:2", "1 to 100"),
        ("-n 5", "-n must be"),
        ("--window 9:", "none of the samples"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_folder(words, message):
    np.save("t.npy", np.eye(4))
    assert message in sidelab("view", "t.npy", *words.split()).stderr and not Path("runs").exists()


def test_a_target_is_captured_for_the_page_alone():
    result = sidelab_json("view", EXAMPLES / "gadgets/unmasked.toml", "--seed", 1, "--jobs", 1)
    assert result["traces"] == 16 and "Hash of the gateware" in made(Path(result["folder"]))
    assert (
        "finished view run" in sidelab("info", result["folder"]).stdout
        and len(list(Path("runs").iterdir())) == 1
    )


def test_a_report_names_its_version_command_date_and_inputs(rng):
    np.save("my traces.npy", rng.normal(size=(40, 30)))
    np.save("g.npy", np.arange(40) % 2)
    sidelab("tvla", "my traces.npy", "--groups", "g.npy", "-o", "run")
    rows = made(Path("run"))
    assert rows.pop("Date").startswith(str(date.today().year))
    assert rows == {
        "Version": f"sidelab {sl.__version__}",
        "Command": "sidelab tvla 'my traces.npy' --groups g.npy -o run",
        **{f"SHA-256 of {name}": sha256(Path(name).read_bytes()) for name in ("my traces.npy", "g.npy")},
    }
    for name in "report.html", "result.json":
        Path("run", name).unlink()
    sidelab("resume", "run")
    resumed = made(Path("run"))
    assert resumed["Command"] == f"{rows.pop('Command')}; then sidelab resume run"
    assert rows.items() <= resumed.items()


def test_a_notebook_names_the_call_and_hashes_its_arrays(rng):
    traces, groups = rng.normal(size=(40, 30)), np.arange(40) % 2
    result = sl.tvla(traces, groups=groups)
    rows = made(result._repr_html_())
    assert rows["Command"] == "sidelab.tvla(<40 × 30 float64>, groups=<40 int64>)"
    assert rows["SHA-256 of the array `source`"] == sha256(traces.tobytes())
    assert rows["SHA-256 of the array `groups`"] == sha256(groups.tobytes())
    assert not pickle.loads(pickle.dumps(result.invocation)).inputs


def test_the_hash_of_a_folder_follows_its_files_though_it_is_cached(monkeypatch):
    monkeypatch.setattr(provenance, "_CACHED_BYTES", 0)
    Path("set").mkdir()
    files = [Path("set/1.npy"), Path("set/2.npy")]
    for value in range(2):
        for file in files:
            np.save(file, np.arange(9.0) + value)
        lines = "".join(f"{sha256(file.read_bytes())}\n" for file in files)
        assert made(sl.view("set").folder)["SHA-256 of set (2 files)"] == sha256(lines.encode())
