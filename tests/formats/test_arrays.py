"""Which of a file's named arrays are the traces, and which known values belong to them."""

import h5py
import numpy as np
import pytest
import scipy.io

from sidelab.campaigns.sources import open_source
from sidelab.lab.formats import open_traces

SAMPLES = np.random.default_rng(0).integers(-2000, 2000, (24, 30), np.int16)
TEXTS = np.random.default_rng(1).integers(0, 256, (24, 16), np.uint8)


def saved(path, arrays):
    if path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file.update(arrays)
    elif path.suffix == ".mat":
        scipy.io.savemat(path, arrays)
    else:
        np.savez(path, **arrays)
    return path


@pytest.mark.parametrize("split", [12, 22])
@pytest.mark.parametrize(
    ("suffix", "names", "sets"),
    [
        (".h5", "{0}/traces {0}/plaintext {0}/labels", ("Profiling_traces", "Attack_traces")),
        (".h5", "{0}/traces {0}/metadata/plaintext {0}/labels", ("profile", "test")),
        (".h5", "{0}/em {0}/inputs {0}/label", ("train", "test")),
        (".h5", "traces/{0} plaintext/{0} labels/{0}", ("train", "test")),
        (".npz", "X_{0} plt_plaintext_{0} Y_{0}", ("profiling", "attack")),
        (".npz", "{0}traces {0}textin {0}labels", ("profiling_", "")),
        (".mat", "traces{0} inputs{0} labels{0}", ("Train", "Test")),
    ],
)
def test_profiling_and_attack_sets(tmp_path, suffix, names, sets, split):
    parts = slice(split), slice(split, None)
    arrays = {
        name: array[rows]
        for word, rows in zip(sets, parts, strict=True)
        for name, array in zip(names.format(word).split(), (SAMPLES, TEXTS, TEXTS[:, 2]), strict=True)
    }
    path = saved(tmp_path / f"a{suffix}", arrays)
    for profiling, rows in zip((True, False), parts, strict=True):
        traces = open_source(path, profiling=profiling)
        assert np.array_equal(traces.read(), SAMPLES[rows])
        assert np.array_equal(traces.data["plaintext"], TEXTS[rows])
        assert np.array_equal(traces.data["label"], TEXTS[rows, 2])


def test_a_file_with_one_set_gives_it_for_profiling_too(tmp_path):
    path = saved(tmp_path / "a.npz", {"traces": SAMPLES})
    assert np.array_equal(open_traces(path, profiling=True).read(), SAMPLES)
