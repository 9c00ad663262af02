"""Folders of files, and known values given beside the traces."""

import json

import numpy as np
import pytest

from sidelab.campaigns.import_ import import_traces
from sidelab.lab.errors import SidelabError
from sidelab.lab.formats import open_traces
from support.trace_files import physical, write_lecroy

SAMPLES = np.random.default_rng(0).integers(-2000, 2000, (12, 20), np.int16)
TEXTS = np.random.default_rng(1).integers(0, 256, (12, 16), np.uint8)
GROUPS = TEXTS[:, 0] & 1
SHUFFLED = np.random.default_rng(2).permutation(12).tolist()


@pytest.fixture
def traces_file(tmp_path):
    np.save(tmp_path / "traces.npy", SAMPLES)
    return tmp_path / "traces.npy"


def lines(form, rows=TEXTS, head=""):
    return head + "".join(form(row) + "\n" for row in rows)


def joined(row):
    return ",".join(map(str, row))


def titles(form, numbers):
    return joined(map(form.format, numbers)) + "\n"


@pytest.fixture
def numbered(tmp_path):
    for index, trace in enumerate(SAMPLES):
        np.save(tmp_path / f"trace{index}.npy", trace)
    return [tmp_path / f"trace{index}.npy" for index in range(len(SAMPLES))]


@pytest.mark.parametrize("collation", [str, lambda path: str(path).replace(".", "")])
def test_a_shell_pattern_is_imported_as_its_folder(numbered, tmp_path, collation):
    (groups := tmp_path / "groups.txt").write_text(lines(str, GROUPS))
    expanded = sorted([*numbered, groups], key=collation)
    traces = import_traces(expanded, groups=groups, folder=tmp_path / "run").traces
    assert np.array_equal(traces.read(), SAMPLES) and np.array_equal(traces.data["group"], GROUPS)


def test_an_order_that_was_chosen_stays(numbered):
    assert np.array_equal(open_traces([numbered[i] for i in SHUFFLED]).read(), SAMPLES[SHUFFLED])
    order = sorted(range(12), key=str)
    traces = open_traces([numbered[i] for i in order], groups=GROUPS[order])
    assert np.array_equal(traces.read(), SAMPLES[order])


@pytest.mark.parametrize("head", ["file,label\n", ""])
@pytest.mark.parametrize("name", ["trace{}.npy", "D:\\run 2\\Trace{}.trc", "C1_{:05}.trc", "{}"])
def test_rows_go_to_the_files_that_they_name(numbered, tmp_path, head, name):
    rows = [f"{name.format(i)},{i * 3}\n" for i in sorted(range(12), key=str)]
    (tmp_path / "labels.txt").write_text(head + "".join(rows))
    assert open_traces(tmp_path).data["label"].tolist() == list(range(0, 36, 3))
    backwards = open_traces(numbered[::-1], labels=tmp_path / "labels.txt")
    assert backwards.data["label"].tolist() == list(range(33, -1, -3))


def test_rows_and_files_that_do_not_match(numbered, tmp_path):
    (labels := tmp_path / "l.txt").write_text("".join(f"trace{i}.npy,{i}\n" for i in range(1, 13)))
    assert open_traces(numbered[3:6], labels=labels).data["label"].tolist() == [3, 4, 5]
    with pytest.raises(SidelabError, match=r"lacks a row for .*trace0\.npy"):
        open_traces(numbered, labels=labels)


def test_traces_that_are_numbered_out_of_order(tmp_path):
    rows = "".join(f"{i},{joined(SAMPLES[i])}\n" for i in SHUFFLED)
    (traces := tmp_path / "t.csv").write_text("trace," + titles("s{}", range(20)) + rows)
    (groups := tmp_path / "g.csv").write_text(lines(joined, enumerate(GROUPS)))
    assert np.array_equal(open_traces(traces, groups=groups).data["group"], GROUPS[SHUFFLED])
    groups.write_text(lines(str, GROUPS))
    with pytest.raises(SidelabError, match="number those too"):
        open_traces(traces, groups=groups)


def test_a_byte_that_counts_is_no_index(traces_file, tmp_path):
    texts = np.column_stack([SHUFFLED, TEXTS[:, 1:]])
    (tmp_path / "v.csv").write_text(lines(joined, texts))
    assert np.array_equal(open_traces(traces_file, data=tmp_path / "v.csv").data["plaintext"], texts)


@pytest.mark.parametrize("size", [16, 32])
def test_a_first_plaintext_that_counts_is_no_title(traces_file, tmp_path, size):
    texts = np.vstack([range(size), np.tile(TEXTS[1:], size // 16)])
    (tmp_path / "v.csv").write_text(lines(joined, texts))
    assert np.array_equal(open_traces(traces_file, data=tmp_path / "v.csv").data["plaintext"], texts)


def test_a_key_with_one_byte_a_line(traces_file, tmp_path):
    (tmp_path / "key.txt").write_text(lines(str, TEXTS[0]))
    assert (open_traces(traces_file, data=tmp_path / "key.txt").secrets["key"] == TEXTS[0]).all()


def test_a_long_key_is_not_cut_into_blocks(traces_file):
    assert (open_traces(traces_file, data={"key": TEXTS.ravel()}).secrets["key"] == TEXTS.ravel()).all()
    assert (open_traces(traces_file, data={"key": np.tile(TEXTS[0], 12)}).secrets["key"] == TEXTS[0]).all()


def test_a_log_with_numbers_blocks_and_paths(numbered, tmp_path):
    rows = [f"{i},{TEXTS[i].tobytes().hex()},{'ab' * 16},/data/run 1/trace{i}.npy\n" for i in SHUFFLED]
    (tmp_path / "log.csv").write_text("TraceIndex,PlaintextHex,CiphertextHex,TraceFilePath\n" + "".join(rows))
    assert np.array_equal(open_traces(tmp_path, data=tmp_path / "log.csv").data["plaintext"], TEXTS)


def test_two_files_are_not_both_the_plaintext(traces_file, tmp_path):
    for name in "ab":
        np.save(tmp_path / f"{name}.npy", TEXTS)
    with pytest.raises(SidelabError, match="both give the plaintext"):
        open_traces(traces_file, data=[tmp_path / "a.npy", tmp_path / "b.npy"])


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize("name", ["v.csv", "v.json"])
def test_known_values_that_are_not_utf8(traces_file, tmp_path, name, encoding):
    (tmp_path / name).write_text('"Größe"\n' + "1\n" * 12, encoding)
    with pytest.raises(SidelabError, match=f"{name} .*save it as UTF-8"):
        open_traces(traces_file, labels=tmp_path / name)


def test_files_are_taken_in_counting_order(numbered, tmp_path):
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
    "reversed.csv": lines(lambda row: joined(row[::-1]), head=titles("pt{}", range(15, -1, -1))),
    "other_titles.csv": lines(lambda row: joined(row[::-1]), head=titles("byte {}", range(16, 0, -1))),
    "hex_like_titles.csv": lines(lambda row: joined(row[::-1]), head=titles("b{}", range(15, -1, -1))),
    "subscripts.csv": lines(lambda row: joined(row[::-1]), head=titles("pt[{}]", range(15, -1, -1))),
    "pandas.csv": lines(joined, head=titles("{}", range(16))),
    "pandas_index.csv": ","
    + titles("{}", range(16))
    + "".join(f"{i},{joined(TEXTS[i])}\n" for i in SHUFFLED),
    "numbered.csv": "".join(f"{i + 1},{joined(TEXTS[i])}\n" for i in SHUFFLED),
    "numbered.txt": "".join(f"{i} {TEXTS[i].tobytes().hex()}\n" for i in SHUFFLED),
    "number_last.csv": "pt;Trace No.\n" + "".join(f"{TEXTS[i].tobytes().hex()};{i}\n" for i in SHUFFLED),
    "float_numbers.txt": "".join(" ".join(map("{:e}".format, [i, *TEXTS[i]])) + "\n" for i in SHUFFLED),
    "named.csv": "trace,pt\n" + "".join(f"trace{i},{TEXTS[i].tobytes().hex()}\n" for i in SHUFFLED),
    "signed.csv": lines(joined, TEXTS.view(np.int8)),
    "remark.txt": lines(lambda row: row.tobytes().hex(" "), head="# key 2b7e was used\n"),
    "c_and_p.csv": lines(
        lambda row: joined([*~row, *row]), head=titles("c{}", range(16))[:-1] + "," + titles("p{}", range(16))
    ),
    "byte_a_line.txt": lines(str, TEXTS.ravel()),
    "hex_byte_a_line.txt": lines("{:02X}".format, TEXTS.ravel()),
    "one_line.csv": joined(TEXTS.ravel()),
    "one_string.txt": TEXTS.tobytes().hex(),
    "columns.csv": lines(joined, TEXTS.T),
    "one_title.txt": lines(lambda row: row.tobytes().hex(" "), head="Plain text\n"),
    "two_titles.txt": lines(lambda row: (row[::-1].tobytes() + row.tobytes()).hex(" "), head="ct pt\n"),
    "no_titles.csv": lines(lambda row: f"{'2b' * 16},{row.tobytes().hex()},{row[::-1].tobytes().hex()}"),
    "settings.csv": lines(lambda row: f"{row.tobytes().hex()},ok", head="key:,2b7e\ncount:,12\npt,note\n"),
    "by_trace.json": json.dumps({str(i): TEXTS[i].tobytes().hex() for i in SHUFFLED}),
    "pandas.json": json.dumps({"pt": {str(i): TEXTS[i].tolist() for i in SHUFFLED}}),
    "numbered.json": json.dumps([{"index": i, "pt": TEXTS[i].tolist()} for i in SHUFFLED]),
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
        lines(lambda group: ["fixed", "random"][group], GROUPS, "# order of capture\n"),
        lines(str, GROUPS + 1),
        lines(lambda row: f"{row.tobytes().hex()},{row[0] & 1}"),
        "".join(f"{index},{group}\n" for index, group in enumerate(GROUPS)),
    ],
)
def test_groups(traces_file, tmp_path, content):
    (tmp_path / "g.txt").write_text(content)
    assert np.array_equal(open_traces(traces_file, groups=tmp_path / "g.txt").data["group"], GROUPS)


@pytest.mark.parametrize(
    ("option", "content", "cause"),
    [
        ("groups", "0\n1\n", "there are 12 traces, but .* has 2 rows of group"),
        ("groups", "1\n2\n3\n" * 4, r"one 0 or 1 a trace; found \[1, 2, 3\]"),
        (
            "groups",
            "index,group\n" + "".join(f"{i * 7 % 31},1\n" for i in range(12)),
            "out of order and have",
        ),
        ("labels", "index,label\n" + "0,1\n" * 11 + "Total,11\n", "its last row, 'Total'"),
        ("data", "pt0,pt1,pt3\n" + "1,2,3\n" * 12, "a number is missing"),
        ("data", "input,plaintext\n" + "00ff,11ff\n" * 12, "input, plaintext all stand for the plaintext"),
        ("data", "1,2\n" * 5 + "1,2,3\n" + "1,2\n" * 6, "line 6 has 3 values"),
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


def test_blocks_without_titles_are_joined_under_one_name(traces_file, tmp_path, caplog):
    (path := tmp_path / "log.txt").write_text(lines(lambda row: f"7 {row.tobytes().hex()} {'ab' * 16}"))
    assert open_traces(traces_file, data=f"plaintext={path}").data["plaintext"].shape == (12, 32)
    assert "reading column 2, 3 as the plaintext" in caplog.text
