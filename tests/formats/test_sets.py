"""Folders of files, and known values given beside the traces."""

import json

import numpy as np
import pytest

from sidelab.lab.errors import SidelabError
from sidelab.lab.formats import open_traces
from support.trace_files import physical, write_lecroy

SAMPLES = np.random.default_rng(0).integers(-2000, 2000, (12, 20), np.int16)
TEXTS = np.random.default_rng(1).integers(0, 256, (12, 16), np.uint8)
GROUPS = TEXTS[:, 0] & 1


@pytest.fixture
def traces_file(tmp_path):
    np.save(tmp_path / "traces.npy", SAMPLES)
    return tmp_path / "traces.npy"


def lines(form, rows=TEXTS, head=""):
    return head + "".join(form(row) + "\n" for row in rows)


def test_files_are_taken_in_counting_order(tmp_path):
    for index, trace in enumerate(SAMPLES):
        np.save(tmp_path / f"trace{index}.npy", trace)
    (tmp_path / "README.txt").write_text("notes")
    (tmp_path / "._trace1.npy").write_text("from macOS")
    (tmp_path / "plaintexts.txt").write_text(lines(lambda row: row.tobytes().hex()))
    traces = open_traces(tmp_path)
    assert np.array_equal(traces.read(), SAMPLES) and np.array_equal(traces.data["plaintext"], TEXTS)
    assert np.array_equal(traces.read(slice(3, 11), slice(2, 5)), SAMPLES[3:11, 2:5])


def test_a_file_for_each_channel(tmp_path, caplog):
    for index, source in np.ndindex(3, 2):
        write_lecroy(
            tmp_path / f"C{source + 1}Trace{index:05}.trc", SAMPLES[None, 2 * index + source], source=source
        )
    assert np.array_equal(open_traces(tmp_path).read(), SAMPLES[0:6:2])
    assert "reading C1; --channel chooses among C1, C2" in caplog.text
    assert np.array_equal(open_traces(tmp_path, channel="CH2").read(), SAMPLES[1:6:2])


def test_different_scales_and_lengths(tmp_path, caplog):
    write_lecroy(tmp_path / "1.trc", SAMPLES[:2], gain=0.5)
    write_lecroy(tmp_path / "2.trc", SAMPLES[2:5, :18], gain=2)
    traces = open_traces(tmp_path)
    padded = np.pad(SAMPLES[2:5, :18], ((0, 0), (0, 2)), "edge")
    assert np.array_equal(physical(traces), np.vstack([SAMPLES[:2] * 0.5, padded * 2]) - 1)
    assert traces.lengths.tolist() == [20, 20, 18, 18, 18]
    assert "2.trc has 18 samples" in caplog.text


def test_folders_that_are_not_one_set(tmp_path):
    with pytest.raises(SidelabError, match="holds no trace files"):
        open_traces(tmp_path)
    write_lecroy(tmp_path / "1.trc", SAMPLES)
    write_lecroy(tmp_path / "2.trc", SAMPLES, interval=2e-9)
    with pytest.raises(SidelabError, match="sample intervals differ"):
        open_traces(tmp_path)
    np.save(tmp_path / "3.npy", SAMPLES)
    with pytest.raises(SidelabError, match="several kinds"):
        open_traces(tmp_path)


KNOWN = {
    "hex.txt": lines(lambda row: row.tobytes().hex()),
    "prefixed.txt": lines(lambda row: "0x" + row.tobytes().hex().upper(), head="# inputs\n\n"),
    "spaced.txt": lines(lambda row: row.tobytes().hex(" ")),
    "c.txt": lines(lambda row: ", ".join(map(hex, row))),
    "decimal.csv": lines(lambda row: ";".join(map(str, row))),
    "floats.txt": lines(lambda row: " ".join(f"{byte:.18e}" for byte in row)),
    "titled.csv": lines(lambda row: f"7,{row.tobytes().hex(' ')},ok", head="trace,Plain text,note\n"),
    "bytes.csv": lines(
        lambda row: ",".join(map(str, [1, *row])),
        head=",".join(["id", *map("pt{}".format, range(16))]) + "\n",
    ),
    "printed_lists.txt": lines(lambda row: str(row.tolist())),
    "printed_arrays.txt": lines(str),
    "by_file.csv": lines(
        lambda row: ",".join(map(str, ["a.trc", *row])),
        head=",".join(["file", *map("pt{}".format, range(16))]) + "\n",
    ),
    "alphabetical.csv": lines(
        lambda row: ",".join(map(str, row[sorted(range(16), key=str)])),
        head=",".join(sorted(map("pt{}".format, range(16)))) + "\n",
    ),
    "strings.json": json.dumps([row.tobytes().hex() for row in TEXTS]),
    "lists.json": json.dumps({"textin": TEXTS.tolist()}),
    "objects.json": json.dumps([{"pt": row.tobytes().hex()} for row in TEXTS]),
}


@pytest.mark.parametrize("name", KNOWN)
def test_plaintexts(traces_file, name):
    traces_file.with_name(name).write_text(KNOWN[name])
    plaintexts = open_traces(traces_file, data=traces_file.with_name(name)).data["plaintext"]
    assert plaintexts.dtype == np.uint8 and np.array_equal(plaintexts, TEXTS)


def test_names_decide_what_is_secret(traces_file, tmp_path):
    for name in ("lab_textout", "other"):
        np.save(tmp_path / f"{name}.npy", TEXTS)
    (tmp_path / "key.txt").write_text("00" * 15 + "01")
    traces = open_traces(
        traces_file,
        data=[tmp_path / "lab_textout.npy", tmp_path / "key.txt", f"nonce={tmp_path / 'other.npy'}"],
    )
    assert set(traces.data) == {"ciphertext", "nonce"}
    assert traces.secrets["key"].tolist() == [[0] * 15 + [1]] * 12


@pytest.mark.parametrize(
    "content",
    [
        lines(str, GROUPS),
        lines(lambda group: f"{group:.3e}", GROUPS),
        lines(lambda group: f"3;{['Fixed', 'Random'][group]}", GROUPS, "index;Group\n"),
        lines(lambda group: f"a.trc,{group}", GROUPS, "file,group\n"),
        ",".join(map(str, GROUPS)),
    ],
)
def test_groups(traces_file, tmp_path, content):
    (tmp_path / "g.txt").write_text(content)
    assert np.array_equal(open_traces(traces_file, groups=tmp_path / "g.txt").data["group"], GROUPS)


@pytest.mark.parametrize(
    ("option", "content", "cause"),
    [
        ("groups", "0\n1\n", "there are 12 traces, but .* has 2 rows of group"),
        ("groups", "1\n2\n" * 6, r"one 0 or 1 a trace; found \[1, 2\]"),
        ("labels", "1.5\n" * 12, "whole number"),
        ("data", "00ff\n" * 20, "--transpose"),
        ("data", "00ff\n00f\n", "line 2 has '00f' where hex bytes belong; .* leading zero"),
        ("data", "00ff\n00ff00\n", "line 2 has 3 values of plaintext, and the first row 2"),
    ],
)
def test_known_values_that_do_not_fit(traces_file, tmp_path, option, content, cause):
    (tmp_path / "v.txt").write_text(content)
    with pytest.raises(SidelabError, match=cause):
        open_traces(traces_file, **{option: tmp_path / "v.txt"})


def test_transpose(traces_file):
    traces = open_traces(traces_file, transpose=True, labels=np.arange(20))
    assert np.array_equal(traces.read(slice(2, 9)), SAMPLES.T[2:9])


def test_the_first_word_of_a_name_says_what_a_file_holds(traces_file, tmp_path):
    np.save(path := tmp_path / "ciphertexts_aes128.npy", TEXTS)
    assert list(open_traces(traces_file, data=path).data) == ["ciphertext"]


def test_blocks_without_titles_are_joined_with_a_warning(traces_file, tmp_path, caplog):
    (path := tmp_path / "log.txt").write_text(lines(lambda row: f"7 {row.tobytes().hex()}"))
    assert open_traces(traces_file, data=path).data["plaintext"].shape == (12, 17)
    assert "2 columns were joined" in caplog.text
