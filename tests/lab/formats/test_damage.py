"""A bad file gets a message that names the cause: never another exception, and never made-up samples."""

import contextlib
import struct
import tracemalloc

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sidelab.lab.errors import SidelabError
from sidelab.lab.formats import open_traces
from support.trace_files import WRITERS

SAMPLES = np.random.default_rng(0).integers(-2000, 2000, (4, 24), np.int16)
BINARY = [name for name in WRITERS if not name.startswith("rows")]


@pytest.mark.parametrize("name", BINARY)
def test_every_cut_is_refused(tmp_path, name):
    WRITERS[name](path := tmp_path / name, SAMPLES)
    whole = path.read_bytes()
    for size in {*range(0, len(whole), len(whole) // 40), len(whole) - 1}:
        path.write_bytes(whole[:size])
        with pytest.raises(SidelabError, match=r"truncated|empty|no array"):
            open_traces(path)


def test_any_text_gives_traces_or_a_message(tmp_path):
    pieces = st.sampled_from([*'0123,,;\t \n\n.-e"#', "Time", "(ms)", "nan", "CH1", "1,2\n", "Points,9\n"])

    @settings(max_examples=250)
    @given(st.lists(pieces, max_size=40))
    def check(parts):
        (tmp_path / "a.csv").write_text("".join(parts))
        np.save(tmp_path / "a.npy", SAMPLES)
        with contextlib.suppress(SidelabError):
            assert open_traces(tmp_path / "a.csv").read().size <= len(parts) * 2
        with contextlib.suppress(SidelabError):
            assert all(
                len(rows) == 4
                for rows in open_traces(tmp_path / "a.npy", data=tmp_path / "a.csv").data.values()
            )

    check()


def boast(name, whole):
    """The file with a header that announces gigabytes."""
    if name.endswith(".npy"):
        return whole.replace(b"(4, 24), }" + b" " * 9, b"(4000000000, 24), }")
    position = {".trc": 11 + 116, ".mat": 132, ".trs": whole.find(b"\x41\x04") + 2}[name[-4:]]
    return whole[:position] + struct.pack("<i", 2_000_000_000) + whole[position + 4 :]


@pytest.mark.parametrize("name", ["plain.npy", "little.trc", "v5.mat", "inspector.trs"])
def test_a_header_that_announces_too_much_costs_no_memory(tmp_path, name):
    WRITERS[name](path := tmp_path / name, SAMPLES)
    open_traces(path)
    path.write_bytes(boast(name, path.read_bytes()))
    tracemalloc.start()
    with pytest.raises(SidelabError, match="truncated"):
        open_traces(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 20


def test_a_header_that_announces_gigabytes_of_header(tmp_path):
    (tmp_path / "a.npy").write_bytes(b"\x93NUMPY\x02\0" + struct.pack("<I", 2_000_000_000) + bytes(200))
    tracemalloc.start()
    with pytest.raises(SidelabError, match="truncated"):
        open_traces(tmp_path / "a.npy")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 << 20


@pytest.mark.parametrize("chunks", [None, (4, 24)])
def test_hdf5_that_was_never_filled(tmp_path, chunks):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        dataset = file.create_dataset("traces", (10**9, 24), "i2", chunks=chunks)
        if chunks:
            dataset[:4] = SAMPLES
    with pytest.raises(SidelabError, match="truncated"):
        open_traces(tmp_path / "a.h5")


def test_a_file_cut_after_it_was_opened(tmp_path):
    np.save(path := tmp_path / "a.npy", SAMPLES)
    traces = open_traces(path)
    path.write_bytes(path.read_bytes()[:-2])
    with pytest.raises(SidelabError, match="truncated"):
        traces.read()


@pytest.mark.parametrize("name", ["plain.npy", "stored.npz", "contiguous.h5", "v5.mat"])
def test_complex_samples(tmp_path, name):
    WRITERS[name](tmp_path / name, SAMPLES * 1j)
    with pytest.raises(SidelabError, match="complex samples"):
        open_traces(tmp_path / name)


class Trap:
    def __reduce__(self):
        return pytest.fail, ("a file was unpickled",)


@pytest.mark.parametrize("name", ["plain.npy", "stored.npz", "compressed.npz"])
def test_pickles_are_not_loaded(tmp_path, name):
    WRITERS[name](tmp_path / name, np.array([Trap()] * 4))
    with pytest.raises(SidelabError, match="pickled"):
        open_traces(tmp_path / name)
    np.save(tmp_path / "good.npy", SAMPLES)
    with pytest.raises(SidelabError, match=r"pickled|no numbers"):
        open_traces(tmp_path / "good.npy", data=tmp_path / name)


@pytest.mark.parametrize(
    ("array", "cause"),
    [(np.zeros((2, 3, 4)), "two dimensions"), (np.zeros((0, 5)), "empty"), (np.array(["a", "b"]), "numbers")],
)
def test_arrays_that_are_not_traces(tmp_path, array, cause):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(SidelabError, match=cause):
        open_traces(tmp_path / "a.npy")


def test_an_attribute_whose_name_is_not_utf8(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("traces", data=SAMPLES).attrs[b"delay \xb5s"] = 1
    assert np.array_equal(open_traces(tmp_path / "a.h5").read(), SAMPLES)
