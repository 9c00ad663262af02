"""The files are written here from the makers' descriptions of their formats."""

import pickle
import sqlite3
import struct
from contextlib import closing

import numpy as np
import pytest

from sidelab.lab.errors import SidelabError
from sidelab.lab.formats import open_traces

SAMPLES = np.arange(-30, 30).reshape(3, 20) * 4


def wfm(frames, order="<", summary=0, storage=0):
    """WFM#003, by the offsets of Tektronix's manual, with two points of precharge and postcharge."""
    header, start = bytearray(838 + 54 * (len(frames) - 1)), 838 + 54 * (len(frames) - 1)
    header[:10] = (b"\x0f\x0f" if order == "<" else b"\xf0\xf0") + b":WFM#003"
    size = 2 * frames.shape[1]
    for offset, form, *values in [
        (15, "Bi", 2, start),
        (72, "I", len(frames) - 1),
        (78, "i", len(frames) > 1),
        (122, "i", 2),
        (154, "H", summary),
        (168, "ddI20s", 0.5, 1.0, 0, b"V"),
        (240, "ii", 0, storage),
        (488, "ddI20s", 4e-9, 0, 0, b"s"),
        (818, "5I", 0, 4, 4 + size, 8 + size, 8 + size),
    ]:
        struct.pack_into(order + form, header, offset, *values)
    return (
        header
        + np.pad(frames, [(0, 0), (2, 2)], constant_values=99).astype(f"{order}i2").tobytes()
        + bytes(8)
    )


def isf(samples, preamble="BYT_NR 2;BN_FMT RI;BYT_OR MSB", dtype=">i2"):
    data = samples.astype(dtype).tobytes()
    return (
        f':WFMPRE:NR_PT {len(samples)};:WFMPRE:{preamble};WFID "Ch2, DC; 1V/div";XUNIT "s";XINCR 4.0E-9;'
        f'YUNIT "V";YMULT 500.0E-3;YOFF 2.0;YZERO 2.0E+0;:CURVE #{len(str(len(data)))}{len(data)}'
    ).encode() + data


def keysight(records, kind=1):
    body = b""
    for segment, (label, samples) in enumerate(records):
        counts, timing = (140, 1, 1, len(samples), 1), (0, 0, 4e-9, 0, 2, 1)
        body += struct.pack("<5If3d2I56x16sdI", *counts, *timing, label, 0, segment)
        body += (
            struct.pack("<IHHI", 12, kind, 4, 4 * len(samples)) + (samples / 2 + 1).astype("<f4").tobytes()
        )
    return b"AG10" + struct.pack("<II", 12 + len(body), len(records)) + body


FILES = {
    "frames.wfm": (wfm(SAMPLES), SAMPLES),
    "big-endian.WFM": (wfm(SAMPLES[:1], ">"), SAMPLES[:1]),
    "summary.wfm": (wfm(SAMPLES, summary=1), SAMPLES[:2]),
    "long.isf": (isf(SAMPLES[0]), SAMPLES[:1]),
    "short.isf": (isf(SAMPLES[0], "BYT_N 1;BN_F RI;BYT_O LSB", "i1") + b"\n", SAMPLES[:1]),
    "line-feed.isf": (isf(np.array([200, 10]), "BYT_N 2;BN_F RP;BYT_O MSB", ">u2"), [[200, 10]]),
    "segments.bin": (keysight([(label, row) for row in SAMPLES for label in (b"1", b"3")]), SAMPLES),
}


@pytest.mark.parametrize("name", FILES)
def test_volts_and_interval(tmp_path, name):
    contents, stored = FILES[name]
    (tmp_path / name).write_bytes(contents)
    traces = open_traces(tmp_path / name)
    assert np.array_equal(traces.to_physical(traces.read()), np.array(stored) / 2 + 1)
    assert (traces.unit, traces.sample_interval_s) == ("V", 4e-9)


@pytest.mark.parametrize("name", FILES)
def test_damage_gives_traces_or_a_message(tmp_path, rng, name):
    contents, path = FILES[name][0], tmp_path / name
    for length in rng.integers(1, len(contents) - 200 if name.endswith("bin") else len(contents) - 12, 20):
        path.write_bytes(contents[:length])
        with pytest.raises(SidelabError):
            open_traces(path)
    for _ in range(150):
        damaged = np.frombuffer(contents, np.uint8).copy()
        damaged[rng.integers(len(damaged), size=8)] = rng.choice([0, 1, 127, 255], 8)
        path.write_bytes(damaged)
        try:
            traces = open_traces(path)
        except SidelabError:
            continue
        assert traces.read().shape == traces.shape


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        ("a.wfm", wfm(SAMPLES, storage=1), "peak detection"),
        ("a.isf", isf(SAMPLES[0], "BYT_NR 2;BN_FMT RI;PT_FMT ENV"), "peak detection"),
        ("a.bin", keysight([(b"1", SAMPLES[0])], kind=2), "peak detection"),
        ("a.isf", isf(SAMPLES[0]) * 2, "more than one waveform"),
        ("a.wfm", bytes(900), "not a Tektronix waveform"),
        ("a.bin", bytes(900), "give their type and length"),
        ("a.db", b"no database" * 99, "truncated or damaged"),
    ],
    ids=range(7),
)
def test_what_is_no_trace_is_refused(tmp_path, name, contents, cause):
    (tmp_path / name).write_bytes(contents)
    with pytest.raises(SidelabError, match=cause):
        open_traces(tmp_path / name)


def test_an_envelope_after_the_samples_is_left_out(tmp_path):
    (tmp_path / "a.isf").write_bytes(isf(SAMPLES[0]) + isf(SAMPLES[1], "BYT_N 2;BN_F RI;PT_F ENV"))
    assert np.array_equal(open_traces(tmp_path / "a.isf").read(), SAMPLES[:1])


def test_channels_of_a_file_and_of_a_folder(tmp_path):
    (tmp_path / "two.bin").write_bytes(keysight([(b"1", SAMPLES[0]), (b"3", SAMPLES[1])]))
    assert open_traces(tmp_path / "two.bin", channel="3")[0, 0] == SAMPLES[1, 0] / 2 + 1
    (folder := tmp_path / "tek").mkdir()
    for number in range(3):
        for channel in (1, 2):
            (folder / f"Tek{number:03}_ch{channel}.wfm").write_bytes(wfm(SAMPLES[[number]] * channel))
    (folder / "notes.txt").write_text("Probe on the shunt")
    (folder / "plaintext.txt").write_text(f"{'ab' * 16}\n" * 3)
    traces = open_traces(folder, channel="CH2")
    assert np.array_equal(traces.read(), 2 * SAMPLES)
    assert traces.data["plaintext"].shape == (3, 16)


def test_firmware_beside_traces_is_not_read(tmp_path):
    np.save(tmp_path / "traces.npy", SAMPLES)
    for name in ("firmware.bin", "loader.bin", "Thumbs.db"):
        (tmp_path / name).write_bytes(bytes(64))
    assert np.array_equal(open_traces(tmp_path).read(), SAMPLES)


def test_bare_samples_and_known_bytes(tmp_path, rng):
    (tmp_path / "traces.bin").write_bytes(b"head" + SAMPLES.astype(">i2").tobytes())
    (plaintexts := rng.integers(256, size=(3, 16), dtype=np.uint8)).tofile(tmp_path / "plaintext.bin")
    (tmp_path / "key.bin").write_bytes(bytes(range(24)))
    traces = open_traces(tmp_path, raw="int16be:20:4")
    assert np.array_equal(traces.read(), SAMPLES)
    assert np.array_equal(traces.data["plaintext"], plaintexts)
    assert traces.secrets["key"].tolist() == [list(range(24))] * 3
    assert open_traces(tmp_path / "traces.bin", raw="uint8").shape == (1, 124)
    with pytest.raises(SidelabError, match="3 traces of 40 bytes, and 4 more"):
        open_traces(tmp_path / "traces.bin", raw="int16:20")
    with pytest.raises(SidelabError, match="is TYPE"):
        open_traces(tmp_path / "traces.bin", raw="O:20")


class Bomb:
    def __reduce__(self):
        return pytest.fail, ("it was unpickled",)


def project(path, waves):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(
            "CREATE TABLE traces (trace_id INTEGER PRIMARY KEY, wave BLOB, plaintext BLOB, ciphertext BLOB, "
            "key BLOB, x_pos INTEGER, y_pos INTEGER)"
        )
        rows = [
            (3 * n + 1, wave.tobytes(), bytes([n] * 16), bytes(range(16))) for n, wave in enumerate(waves)
        ]
        database.executemany("INSERT INTO traces VALUES (?, ?, ?, NULL, ?, 0, 0)", rows)
        database.execute("CREATE TABLE metadata (data BLOB)")
        database.execute("INSERT INTO metadata VALUES (?)", [pickle.dumps(Bomb())])
    return path


def test_a_project_of_ot_sca(tmp_path):
    waves = (SAMPLES + 2000).astype("<u2")
    traces = open_traces(project(tmp_path / "50% #1?.db", waves))
    assert np.array_equal(traces.read(), waves)
    assert np.array_equal(traces[1:, 5:9], waves[1:, 5:9])
    assert (list(traces.data), list(traces.secrets)) == (["plaintext"], ["key"])
    assert traces.data["plaintext"][:, 0].tolist() == [0, 1, 2]


def test_signed_samples_of_ot_sca_need_their_type(tmp_path):
    path = project(tmp_path / "waverunner.db", SAMPLES.astype("i1"))
    with pytest.raises(SidelabError, match="for a WaveRunner is int8"):
        open_traces(path)
    assert np.array_equal(open_traces(path, raw="int8").read(), SAMPLES)


def test_bare_samples_of_two_channels_are_not_mixed(tmp_path):
    for trace in range(3):
        for channel in 1, 2:
            (tmp_path / f"{trace}_ch{channel}.bin").write_bytes(bytes([channel, trace]))
    for channel, level in (None, 1), ("2", 2):
        read = open_traces(tmp_path, raw="int8", channel=channel).read()
        assert read.tolist() == [[level, trace] for trace in range(3)]
    with pytest.raises(SidelabError, match="no channel"):
        open_traces(tmp_path, raw="int8", channel="3")
