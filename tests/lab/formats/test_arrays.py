"""Which of a file's named arrays are the traces, and which known values belong to them."""

import h5py
import numpy as np
import pytest
import scipy.io

from sidelab.campaigns.sources import open_source
from sidelab.lab.errors import SidelabError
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


def test_known_values_from_a_file_of_two_sets(tmp_path):
    np.save(tmp_path / "t.npy", SAMPLES)
    path = saved(tmp_path / "v.h5", {"Attack_traces/pt": TEXTS, "Profiling_traces/pt": ~TEXTS})
    assert np.array_equal(open_traces(tmp_path / "t.npy", data=path).data["plaintext"], TEXTS)
    assert np.array_equal(
        open_traces(tmp_path / "t.npy", data=path, profiling=True).data["plaintext"], ~TEXTS
    )
    with pytest.raises(SidelabError, match="several sets"):
        open_traces(tmp_path / "t.npy", data=saved(path, {"a/pt": TEXTS, "b/pt": ~TEXTS}))


@pytest.mark.parametrize("suffix", [".mat", ".npz", ".h5"])
@pytest.mark.parametrize(
    "name", ["plaintexts_run1", "aes_plaintext", "plainText2", "textin_array", "data_in"]
)
@pytest.mark.parametrize("samples", [2, 30])
def test_names_with_more_words(tmp_path, suffix, name, samples):
    others = {"round_key": TEXTS[:11], "masked_plaintext": ~TEXTS} if samples > 2 else {}
    traces = open_traces(
        saved(tmp_path / f"a{suffix}", {"datapoints": SAMPLES[:, :samples], name: TEXTS, **others})
    )
    assert np.array_equal(traces.read(), SAMPLES[:, :samples]) and not traces.secrets
    assert np.array_equal(traces.data["plaintext"], TEXTS)


@pytest.mark.parametrize("form", ["{}_run{}", "run{1}/{0}"])
def test_each_run_has_its_own_values(tmp_path, form):
    arrays = {}
    for run in range(1, 12):
        own = {"traces": SAMPLES + run, "plaintexts": TEXTS ^ run, "labels": TEXTS[:, run]}
        arrays |= {form.format(name, run): array for name, array in own.items()}
    traces = open_traces(saved(tmp_path / "a.h5", arrays), channel=form.format("traces", 2))
    assert np.array_equal(traces.data["plaintext"], TEXTS ^ 2) and np.array_equal(
        traces.data["label"], TEXTS[:, 2]
    )


def test_values_that_could_be_either_are_not_guessed(tmp_path, caplog):
    path = saved(tmp_path / "a.mat", {"traces": SAMPLES, "pt_fixed": TEXTS, "pt_random": ~TEXTS})
    assert not open_traces(path).data and "could each be the plaintext" in caplog.text


@pytest.mark.parametrize(
    ("suffix", "samples", "texts"),
    [
        (".h5", "traces/{}", "plaintext"),
        (".h5", "traces/{}", "plaintexts/{}"),
        (".h5", "traces/trace_{:04}", "metadata/plaintext"),
        (".h5", "trace_{}/samples", "trace_{}/plaintext"),
        (".h5", "{}/power", "{}/pt"),
        (".h5", "{}", "textin"),
        (".h5", "Waveforms/Channel 1/Channel 1 Seg{}Data", "plaintext"),
        (".npz", "arr_{}", "plaintext"),
        (".mat", "trace{}", "pt{}"),
    ],
)
def test_an_array_for_each_trace(tmp_path, suffix, samples, texts):
    arrays = {samples.format(index): trace for index, trace in enumerate(SAMPLES)}
    arrays |= (
        {texts.format(index): row for index, row in enumerate(TEXTS)} if "{" in texts else {texts: TEXTS}
    )
    traces = open_traces(saved(tmp_path / f"a{suffix}", arrays))
    assert np.array_equal(traces.read(), SAMPLES) and np.array_equal(traces.data["plaintext"], TEXTS)


def test_traces_with_their_own_lengths_and_attributes(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.attrs["key"], file.attrs["note"] = "2b" * 16, np.bytes_(b"5 \xb5s")
        for index, trace in enumerate(SAMPLES):
            stored = file.create_dataset(f"traces/{index}", data=trace[: 30 - index % 2])
            stored.attrs.update(plaintext=TEXTS[index], group=index % 2)
    traces = open_traces(tmp_path / "a.h5")
    assert np.array_equal(traces.read()[:, :29], SAMPLES[:, :29]) and traces.lengths.tolist() == [30, 29] * 12
    assert np.array_equal(traces.data["plaintext"], TEXTS) and traces.data["group"].tolist() == [0, 1] * 12
    assert (traces.secrets["key"] == 0x2B).all()
    assert np.array_equal(open_traces(tmp_path / "a.h5", channel="traces/4").read(), SAMPLES[4:5])


def test_numbered_channels_are_not_traces(tmp_path):
    path = saved(tmp_path / "a.h5", {f"waveforms/ch{n}": SAMPLES[n] for n in range(12)})
    assert np.array_equal(open_traces(path, channel="waveforms/ch2").read(), SAMPLES[2:3])
    assert open_traces(path).count == 1


def test_traces_and_values_that_are_numbered_differently(tmp_path):
    arrays = {f"traces/{i}": SAMPLES[i] for i in (0, 1, 3)} | {f"pt/{i}": TEXTS[i] for i in (0, 2, 3)}
    with pytest.raises(SidelabError, match="not numbered alike"):
        open_traces(saved(tmp_path / "a.h5", arrays))


HEX = [row.tobytes().hex() for row in TEXTS]


def of_any_length(rows):
    array = np.empty(len(rows), h5py.vlen_dtype("u1"))
    array[:] = list(rows)
    return array


@pytest.mark.parametrize(
    "stored",
    [TEXTS.view("S16"), TEXTS.view("V16"), TEXTS.ravel(), HEX, [f"0x{x}" for x in HEX], of_any_length(TEXTS)],
    ids=["bytes", "opaque", "flat", "hex", "prefixed", "vlen"],
)
def test_plaintexts_of_any_type(tmp_path, stored):
    traces = open_traces(saved(tmp_path / "a.h5", {"traces": SAMPLES, "plaintext": stored}))
    assert np.array_equal(traces.data["plaintext"], TEXTS)


@pytest.mark.parametrize(
    "stored",
    [
        np.array([*HEX[:17], "", *HEX[18:]], [("plaintext", "S32")]),
        np.array([(text,) for text in [*HEX[:17], "", *HEX[18:]]], [("plaintext", h5py.string_dtype())]),
        np.array([(row[: 16 * (i != 17)],) for i, row in enumerate(TEXTS)], [("pt", h5py.vlen_dtype("u1"))]),
        np.array([(row * (np.nan if i == 17 else 1.0),) for i, row in enumerate(TEXTS)], [("pt", "f8", 16)]),
    ],
)
def test_a_blank_row_of_metadata_is_named(tmp_path, stored):
    with pytest.raises(SidelabError, match="trace 17 "):
        open_traces(saved(tmp_path / "a.h5", {"traces": SAMPLES, "metadata": stored}))


def test_a_row_of_metadata_that_was_never_filled_is_named(tmp_path, caplog):
    metadata = np.zeros(24, [("plaintext", "u1", 16), ("key", "u1", 16)])
    metadata["plaintext"][1:23], metadata["key"][:23] = TEXTS[1:23], 9
    open_traces(saved(tmp_path / "a.h5", {"traces": SAMPLES, "metadata": metadata}))
    assert caplog.text.endswith("the plaintext and key are all zeros in trace 23\n")


@pytest.mark.parametrize("file", ["X_train.npy", "profiling/traces.npy", "both.npz"])
def test_a_file_of_both_sets_values_gives_those_of_the_traces_set(tmp_path, file):
    values = saved(tmp_path / "values.npz", {"plaintext_train": TEXTS[:12], "plaintext_test": TEXTS[12:]})
    (path := tmp_path / file).parent.mkdir(exist_ok=True)
    if file == "both.npz":
        traces = open_traces(
            saved(path, {"X_train": SAMPLES[:12], "X_test": SAMPLES[12:]}), channel="X_train", data=values
        )
    else:
        np.save(path, SAMPLES[:12])
        traces = open_traces(path, data=values)
    assert np.array_equal(traces.data["plaintext"], TEXTS[:12])


def test_the_values_of_other_traces_are_not_taken(tmp_path):
    path = saved(tmp_path / "a.npz", {"traces": SAMPLES, "traces_val": SAMPLES[::-1], "plaintext_val": TEXTS})
    assert not open_traces(path).data
    assert np.array_equal(open_traces(path, channel="traces_val").data["plaintext"], TEXTS)


def test_arrays_whose_names_only_suggest_a_value_are_passed_over(tmp_path):
    others = {"key_source": np.array(["k.bin"] * 24), "group_delay": np.linspace(0, 1, 24)}
    others |= {"key_bytes_attacked": np.arange(16), "mask_enabled": np.ones(24)}
    traces = open_traces(saved(tmp_path / "a.npz", {"traces": SAMPLES, "plaintext": TEXTS, **others}))
    assert list(traces.data) == ["plaintext"] and not traces.secrets


@pytest.mark.parametrize("number", ["{:02x}", "{:04X}", "{}", "{:03}"])
def test_a_folders_files_may_count_in_hex(tmp_path, number):
    for index, (trace, text) in enumerate(zip(SAMPLES, TEXTS, strict=True)):
        np.save(tmp_path / f"trace{number.format(index)}.npy", trace)
        np.save(tmp_path / f"pt_{index}.npy", text[None])
    traces = open_traces(tmp_path)
    assert np.array_equal(traces.read(), SAMPLES) and np.array_equal(traces.data["plaintext"], TEXTS)


def test_values_in_a_folder_are_no_traces_for_having_a_suffix(tmp_path):
    for name, rows in ("run_a", slice(10)), ("run_b", slice(10, None)):
        np.save(tmp_path / f"traces_{name}.npy", SAMPLES[rows])
        np.save(tmp_path / f"plaintext_{name}.npy", TEXTS[rows])
    traces = open_traces(tmp_path)
    assert np.array_equal(traces.read(), SAMPLES) and np.array_equal(traces.data["plaintext"], TEXTS)


@pytest.mark.parametrize("suffix", [".npz", ".h5", ".mat"])
@pytest.mark.parametrize("form", ["{}_{}", "batch{1}_{0}", "run{1}/{0}"])
@pytest.mark.parametrize("whole", [False, True])
def test_numbered_matrices_are_one_set(tmp_path, suffix, form, whole):
    arrays = {"key": TEXTS[0]} | ({"plaintext": TEXTS} if whole else {})
    for number, rows in (10, slice(22, 24)), (2, slice(20, 22)), (1, slice(20)):
        own = {"traces": SAMPLES[rows]} | ({} if whole else {"plaintext": TEXTS[rows]})
        arrays |= {form.format(name, number): array for name, array in own.items()}
    traces = open_traces(saved(tmp_path / f"a{suffix}", arrays))
    assert np.array_equal(traces, SAMPLES) and np.array_equal(traces.data["plaintext"], TEXTS)
    assert np.array_equal(traces.secrets["key"], np.tile(TEXTS[0], (24, 1)))


def test_numbered_matrices_of_something_else_are_not_joined(tmp_path):
    for arrays in (
        {"traces_1": SAMPLES, "traces_2": -SAMPLES, "plaintext": TEXTS},
        {"traces_ch1": SAMPLES, "traces_ch2": -SAMPLES},
        {"arr_0": SAMPLES, "arr_1": TEXTS},
    ):
        assert np.array_equal(open_traces(saved(tmp_path / "a.npz", arrays)), SAMPLES)
