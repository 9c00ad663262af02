import pickle

import h5py
import numpy as np
import pytest
import scipy.io
import trsfile
from hypothesis import given, settings
from hypothesis import strategies as st
from trsfile import Header
from trsfile.parametermap import TraceParameterMap
from trsfile.traceparameter import BooleanArrayParameter, StringParameter

from sidelab.lab.errors import SidelabError, UsageError
from sidelab.lab.formats import matrix, open_traces
from support.trace_files import WRITERS, physical, write_lecroy, write_project, write_trs

SAMPLES = np.random.default_rng(0).integers(-2000, 2000, (7, 30), np.int16)
TEXTS = np.random.default_rng(1).integers(0, 256, (7, 16), np.uint8)


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("mapped", [False, True])
def test_any_block_reads_as_numpy_slices_it(tmp_path, monkeypatch, name, mapped):
    if mapped:
        monkeypatch.setattr(matrix, "_READ_BYTES", 0)
        monkeypatch.setattr(matrix, "_MAPPED_BYTES", 150)
    WRITERS[name](tmp_path / name, SAMPLES)
    opened = open_traces(tmp_path / name)
    as_a_worker_gets_it = pickle.loads(pickle.dumps(opened))

    def spans(size):
        ends = st.none() | st.integers(-size - 1, size + 1)
        return st.builds(slice, ends, ends)

    @settings(max_examples=15)
    @given(spans(7), spans(30))
    def check(rows, columns):
        block = as_a_worker_gets_it.read(rows, columns)
        assert np.array_equal(block, SAMPLES[rows, columns])
        assert block.dtype.isnative and block.flags.c_contiguous and block.flags.aligned
        block[:] = 0

    check()
    assert np.array_equal(opened.read(), SAMPLES)


@pytest.mark.parametrize("name", ["plain.npy", "fortran.npy", "stored.npz", "chunked.h5", "v5.mat"])
@pytest.mark.parametrize("shape", [(210,), (210, 1), (1, 210), (7, 30, 1), (7, 1, 30)])
def test_axes_of_length_one_do_not_count(tmp_path, name, shape):
    WRITERS[name](tmp_path / name, SAMPLES.reshape(shape))
    expected = SAMPLES if len(shape) == 3 else SAMPLES.reshape(1, -1)
    assert np.array_equal(open_traces(tmp_path / name).read(), expected)


def test_ascad(tmp_path, caplog):
    with h5py.File(tmp_path / "ascad.h5", "w") as file:
        for group, rows in (("Profiling_traces", slice(5)), ("Attack_traces", slice(5, 7))):
            fields = [(name, "u1", 16) for name in ("plaintext", "key", "masks")] + [("desync", "u4", (1,))]
            metadata = np.zeros(7, fields)
            metadata["plaintext"], metadata["key"] = TEXTS, 9
            file.create_group(group).update(
                traces=SAMPLES[rows], labels=TEXTS[rows, 2], metadata=metadata[rows]
            )
    profiling = open_traces(tmp_path / "ascad.h5", channel="profiling_traces")
    assert np.array_equal(profiling.read(), SAMPLES[:5])
    assert np.array_equal(profiling.data["plaintext"], TEXTS[:5])
    assert np.array_equal(profiling.data["label"], TEXTS[:5, 2])
    assert (set(profiling.data), set(profiling.secrets)) == (
        {"plaintext", "label", "desync"},
        {"key", "mask"},
    )
    assert not caplog.text
    assert open_traces(tmp_path / "ascad.h5").count == 2
    assert "chooses among Attack_traces, Profiling_traces" in caplog.text


def test_ets(tmp_path):
    with h5py.File(tmp_path / "set.ets", "w") as file:
        file.create_dataset("traces", data=SAMPLES, maxshape=(None, 30))
        file.create_group("metadata").update(plain=TEXTS, key=TEXTS[::-1], counter=np.arange(7))
        file["metadata/note"] = ["text"] * 7
    traces = open_traces(tmp_path / "set.ets")
    assert set(traces.data) == {"plaintext", "counter"}
    assert np.array_equal(traces.secrets["key"], TEXTS[::-1])


def test_keysight_hdf5(tmp_path):
    with h5py.File(tmp_path / "scope.h5", "w") as file:
        for number in (1, 2):
            group = file.create_group(f"Waveforms/Channel {number}")
            group.attrs.update(XInc=5e-11, YInc=0.25, YOrg=-1.0, YUnits=np.bytes_("Volt"))
            group[f"Channel {number}Data"] = SAMPLES[number]
    traces = open_traces(tmp_path / "scope.h5", channel="CH2")
    assert np.array_equal(physical(traces)[0], SAMPLES[2] * 0.25 - 1)
    assert (traces.unit, traces.sample_interval_s) == ("V", 5e-11)


def test_matlab_7_3_has_its_axes_reversed(tmp_path):
    with h5py.File(tmp_path / "big.mat", "w", userblock_size=512) as file:
        arrays = {"traces": SAMPLES, "pt": TEXTS.astype(float), "Fs": np.array([[1e6]])}
        for name, array in arrays.items():
            file.create_dataset(name, data=array.T).attrs["MATLAB_class"] = np.bytes_("double")
    traces = open_traces(tmp_path / "big.mat")
    assert np.array_equal(traces.read(), SAMPLES)
    assert traces.data["plaintext"].dtype == np.uint8 and np.array_equal(traces.data["plaintext"], TEXTS)
    assert traces.sample_interval_s == 1e-6


def test_known_values_show_that_traces_are_columns(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"traces": SAMPLES.T, "plaintext": TEXTS.T, "key": TEXTS[0]})
    traces = open_traces(tmp_path / "a.mat")
    assert np.array_equal(traces.read(), SAMPLES) and np.array_equal(traces.data["plaintext"], TEXTS)
    assert (traces.secrets["key"] == TEXTS[0]).all()


def test_picoscope_mat(tmp_path):
    scipy.io.savemat(tmp_path / "p.mat", {"A": SAMPLES[0], "B": SAMPLES[1], "Tinterval": 8e-9}, format="4")
    traces = open_traces(tmp_path / "p.mat", channel="B")
    assert np.array_equal(traces.read(), SAMPLES[1:2]) and traces.sample_interval_s == 8e-9
    with pytest.raises(UsageError, match="no channel 'C'; it has: A, B"):
        open_traces(tmp_path / "p.mat", channel="C")


def test_trs_parameters_and_scale(tmp_path):
    headers = {Header.SCALE_X: 2e-9, Header.LABEL_X: "s", Header.SCALE_Y: 0.5, Header.LABEL_Y: "mV"}
    write_trs(tmp_path / "a.trs", SAMPLES, headers, KEY=TEXTS[::-1], INPUT=TEXTS, NONCE=TEXTS[:, :3])
    traces = open_traces(tmp_path / "a.trs")
    assert physical(traces) == pytest.approx(SAMPLES * 0.5e-3)
    assert (traces.unit, traces.sample_interval_s, set(traces.secrets)) == ("V", 2e-9, {"key"})
    assert np.array_equal(traces.data["plaintext"], TEXTS) and np.array_equal(
        traces.data["NONCE"], TEXTS[:, :3]
    )


def test_lecroy_bytes(tmp_path):
    write_lecroy(tmp_path / "a.trc", codes := SAMPLES.astype(np.int8))
    assert np.array_equal(physical(open_traces(tmp_path / "a.trc")), codes * 0.5 - 1)


def test_project_segments_lose_their_spare_rows(tmp_path, caplog):
    nothing = np.array([None] * 7)
    segment = {"traces": SAMPLES, "textin": TEXTS, "textout": nothing}
    traces = open_traces(write_project(tmp_path, (3, segment), (0, {}), (2, segment)))
    assert np.array_equal(traces.read(), SAMPLES[[0, 1, 2, 0, 1]])
    assert list(traces.data) == ["plaintext"] and np.array_equal(traces.data["plaintext"][3:], TEXTS[:2])
    assert "textout holds pickled" in caplog.text


def test_project_that_announces_too_much(tmp_path):
    with pytest.raises(SidelabError, match="announces 8 traces and holds 7"):
        open_traces(project := write_project(tmp_path, (8, {"traces": SAMPLES})))
    (tmp_path / "p_data").rename(tmp_path / "elsewhere")
    with pytest.raises(SidelabError, match="needs its _data folder"):
        open_traces(project)


@pytest.mark.parametrize("key", [bytes(16), b"YELLOW SUBMARINE", bytes(range(16))])
def test_project_with_python_bytes(tmp_path, key):
    texts = TEXTS * (np.arange(16) < 14).astype(np.uint8)
    texts[0, 15] = 1
    segment = {"traces": SAMPLES, "textin": [row.tobytes() for row in texts], "keylist": [key] * 7}
    traces = open_traces(write_project(tmp_path, (7, segment)))
    assert np.array_equal(traces.data["plaintext"], texts) and traces.secrets["key"].tobytes() == key * 7


def test_project_settings_that_are_not_utf8(tmp_path):
    project = write_project(tmp_path, (7, {"traces": SAMPLES}))
    with (tmp_path / "p_data/traces/config_0.cfg").open("ab") as file:
        file.write(b"notes = 5 \xb5s")
    with pytest.raises(SidelabError, match=r"config_0\.cfg has text that is not UTF-8"):
        open_traces(project)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
def test_trs_with_windows_text(tmp_path, encoding):
    texts = {Header.DESCRIPTION: "Meßreihe", Header.LABEL_X: "µs", Header.LABEL_Y: "µV"}
    stand_ins = {
        field: chr(ord("X") + i) * len(texts[field].encode(encoding)) for i, field in enumerate(texts)
    }
    write_trs(path := tmp_path / "a.trs", SAMPLES, {**stand_ins, Header.SCALE_X: 0.5}, INPUT=TEXTS)
    whole = path.read_bytes()
    for field, text in texts.items():
        whole = whole.replace(stand_ins[field].encode(), text.encode(encoding), 1)
    path.write_bytes(whole)
    traces = open_traces(path)
    assert physical(traces) == pytest.approx(SAMPLES * 1e-6) and traces.sample_interval_s == 5e-7
    assert np.array_equal(traces.data["plaintext"], TEXTS)


@pytest.mark.parametrize(
    ("sets", "read"),
    [
        ([0, 1, 2, 0, 1, 2, 0], {"label": [0, 1, 2, 0, 1, 2, 0]}),
        ([0, 2, 2, 0, 0, 2, 0], {"group": [0, 1, 1, 0, 0, 1, 0]}),
    ],
)
def test_trs_with_other_tvla_sets_than_0_and_1(tmp_path, sets, read):
    write_trs(tmp_path / "a.trs", SAMPLES, TVLA_SET_INDEX=np.array(sets, np.uint8))
    assert {name: rows.tolist() for name, rows in open_traces(tmp_path / "a.trs").data.items()} == read


def test_trs_with_truth_values_and_strings(tmp_path):
    with trsfile.open(str(tmp_path / "a.trs"), "w") as file:
        for index, (trace, text) in enumerate(zip(SAMPLES, TEXTS, strict=True)):
            values = TraceParameterMap(
                INPUT=StringParameter(text.tobytes().hex()),
                valid=BooleanArrayParameter([index == 2]),
                card=StringParameter(f"no. {index}"),
            )
            file.append(trsfile.Trace(trsfile.SampleCoding.SHORT, trace, values))
    data = open_traces(tmp_path / "a.trs").data
    assert np.array_equal(data["plaintext"], TEXTS) and np.flatnonzero(data["valid"]).tolist() == [2]
    assert data["card"][3].tobytes() == b"no. 3"


def test_lecroy_padding_is_no_sample(tmp_path):
    length = SAMPLES.shape[1]
    write_lecroy(tmp_path / "rolled.trc", SAMPLES[:1], valid=(3, length - 2))
    assert np.array_equal(open_traces(tmp_path / "rolled.trc").read(), SAMPLES[:1, 3:-1])
    write_lecroy(tmp_path / "stopped.trc", SAMPLES, valid=(0, 2 * length + 4))
    assert np.array_equal(open_traces(tmp_path / "stopped.trc").read(), SAMPLES[:2])
    write_lecroy(tmp_path / "early.trc", SAMPLES, valid=(0, 4))
    with pytest.raises(SidelabError, match="before any segment was whole"):
        open_traces(tmp_path / "early.trc")


def test_a_project_whose_values_were_bytes(tmp_path):
    texts = TEXTS * (np.arange(16) < 15)
    strings = np.array([row.tobytes() for row in texts])
    project = write_project(tmp_path, (len(texts), {"traces": SAMPLES, "textin": strings}))
    assert strings.dtype == "S16" and np.array_equal(open_traces(project).data["plaintext"], texts)
