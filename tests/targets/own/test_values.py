from functools import reduce
from operator import xor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sidelab as sl
from sidelab.lab.errors import SidelabError, UsageError
from sidelab.targets.fields import Role
from sidelab.targets.own.toml_tables import Section
from sidelab.targets.own.values import read_value


def value_of(bits, shares=1, output=False, **entries):
    return read_value(Section("x", entries), "x", Role.SECRET, bits, shares, output=output)


@st.composite
def entries(draw):
    count = draw(st.sampled_from([None, 1, 3, 8]))
    width = draw(st.integers(2, 64 if count else 300))
    keys = {} if count is None else {"count": count}
    if draw(st.booleans()):
        keys["modulus"] = draw(st.integers(2, 1 << width))
    if draw(st.booleans()):
        wrap = keys.get("modulus", 1 << width)
        low = draw(st.integers(-(wrap // 2), (wrap - 1) // 2))
        keys["range"] = [low, draw(st.integers(low, (wrap - 1) // 2))]
    return width, count or 1, keys


@given(entries(), st.integers(1, 4), st.integers(0, 1 << 32))
def test_shares_make_the_value_by_plain_arithmetic(entry, shares, seed):
    (width, count, keys), rng = entry, np.random.default_rng(seed)
    value = value_of(width * count, shares, **keys)
    encoding, wrap = value.field.encoding, keys.get("modulus", 1 << width)
    drawn = [encoding.draw(rng) for _ in range(5)]
    packed = np.array(
        [list(encoding.pack(each).ljust(value.field.padded_size, b"\0")) for each in drawn], "B"
    )
    split = value.split(packed, rng.integers(256, size=(5, value.random_bytes), dtype=np.uint8))
    for each, row in zip(drawn, split, strict=True):
        whole = [int.from_bytes(share.tobytes(), "little") for share in row]
        for index, number in enumerate(
            np.atleast_1d(np.array(encoding.format(each) if "count" in keys else each, object))
        ):
            parts = [share >> index * width & (1 << width) - 1 for share in whole]
            assert (sum(parts) % wrap if "modulus" in keys else reduce(xor, parts)) == number % wrap
            assert max(parts) < wrap
            low, high = keys.get("range", (0, wrap - 1))
            assert (number - low) % wrap <= high - low
        assert encoding.pack(encoding.parse(encoding.format(each))) == encoding.pack(each)
    mask = np.frombuffer(((1 << value.bits) - 1).to_bytes(4 * value.words, "little"), "<u4")
    assert np.array_equal(value.join(split & mask).view(np.uint8), packed)


def test_masks_and_ranges_are_uniform(rng):
    value = value_of(4, 2, modulus=13, range=[-2, 2])
    random = rng.integers(256, size=(2, 26_000, 8), dtype=np.uint8)
    packed = value.field.encoding.from_random(random[0])
    assert np.allclose(np.bincount(packed[:, 0]), [5200] * 3 + [0] * 8 + [5200] * 2, rtol=0.06)
    for share in value.split(packed, random[1])[:, :, 0].T:
        assert np.allclose(np.bincount(share), [2000] * 13, rtol=0.1)


def test_signed_shares_of_an_output_add_up_as_signed():
    value = value_of(16, 2, output=True, modulus=3329, signed=True)
    assert value.join(np.array([[[0xFFFF], [3]]], "<u4")).tolist() == [[2]]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"modulus": 257}, "8 bits hold a modulus from 2 to 256"),
        ({"modulus": "q"}, "takes whole numbers"),
        ({"range": [3, 2]}, "range must rise"),
        ({"range": [0, 256]}, "range must rise"),
        ({"range": [-7, 7], "modulus": 13}, "at most 13 numbers"),
        ({"range": [1]}, "the lowest and the highest"),
        ({"count": 3}, "do not divide into 3"),
        ({"random": True}, "random is for an output"),
    ],
)
def test_wrong_entries_are_refused(keys, cause):
    with pytest.raises(UsageError, match=cause):
        value_of(8, **keys)


def test_inputs_outside_the_range_are_refused():
    vector = value_of(16, count=2, range=[-2, 2]).field.encoding
    assert vector.parse([-2, 254]).tolist() == [-2, -2]
    for written in ([3, 0], [0, -3], [256, 0], [0], "00"):
        with pytest.raises(ValueError, match=r"range|expected"):
            vector.parse(written)


#: Adds two pairs of coefficients modulo 13, share by share. With JOINED, a register holds a sum of shares.
ADDER = """
module adder #(parameter JOINED = 0) (
    input wire clk, input wire [15:0] a, input wire [7:0] b0, b1, output reg [15:0] y, output reg [4:0] spy
);
    wire [15:0] b = {b1[7:4], b0[7:4], b1[3:0], b0[3:0]};
    integer i;
    always @(posedge clk) begin
        for (i = 0; i < 16; i = i + 4) y[i +: 4] <= ({1'b0, a[i +: 4]} + b[i +: 4]) % 13;
        spy <= JOINED ? {1'b0, a[3:0]} + a[7:4] : 5'd0;
    end
endmodule
"""


def adder(folder, output="modulus = 13, "):
    (folder / "adder.v").write_text(ADDER)
    (folder / "adder.toml").write_text(f"""
[core]
files = ["adder.v"]
top = "adder"
clock = "clk"
cycles = 1
parameters = {{ JOINED = 0 }}
second_operation = false
[ports]
a = {{ role = "secret", shares = 2, interleaved = true, count = 2, modulus = 13, range = [-2, 2] }}
b = {{ role = "secret", shares = ["b0", "b1"], count = 2, modulus = 13 }}
y = {{ role = "secret-output", shares = 2, interleaved = true, {output}count = 2 }}
""")
    return folder / "adder.toml"


def test_a_core_computes_on_arithmetic_shares(tmp_path):
    answers = sl.run(adder(tmp_path), 100, seed=1, jobs=1).results
    assert {int(each) for answer in answers for each in answer.inputs["a"]} == {11, 12, 0, 1, 2}
    for answer in answers:
        assert np.array_equal(answer.outputs["y"], (answer.inputs["a"] + answer.inputs["b"]) % 13)


@pytest.mark.parametrize("joined", [0, 1])
def test_only_joined_arithmetic_shares_leak(tmp_path, joined):
    result = sl.locate(adder(tmp_path), 2048, settings={"JOINED": joined}, jobs=1, folder=tmp_path / "run")
    assert result.finding == ("found" if joined else "none")


def test_a_wrongly_declared_sharing_is_refused(tmp_path):
    for campaign in (sl.run, sl.tvla, sl.locate, sl.faults):
        with pytest.raises(SidelabError, match="output y join to a value that changes with the masks"):
            campaign(adder(tmp_path, ""), jobs=1)
    assert len(sl.run(adder(tmp_path, "random = true, "), jobs=1).results) == 1
