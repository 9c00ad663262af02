"""Descriptions of microcontrollers and bitstreams, as far as they need no scope."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from hypothesis import given
from hypothesis import strategies as st

from sidelab.lab.chipwhisperer.frames import framed, unstuffed
from sidelab.lab.errors import UsageError
from sidelab.targets.boards.device import fitted
from sidelab.targets.fields import pack_fields
from sidelab.targets.registry import SHIPPED, load_target
from support.kits import write_chip


@pytest.fixture(autouse=True)
def in_own_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


@given(st.binary(max_size=252))
def test_frames_come_back_whole(content):
    assert unstuffed(framed(content)[:-1])[:-1] == content


def test_a_frame_is_as_the_package_sends_it():
    assert framed(bytes.fromhex("010104de00beef")).hex() == "05010104de04beef3f00"


@pytest.mark.parametrize("name", SHIPPED)
def test_a_run_finds_a_shipped_description_by_its_name(name):
    target = load_target(name)
    assert target.to_json()["target"] == name
    assert pickle.loads(pickle.dumps(target)).design.hashes() == target.design.hashes()


def test_the_board_chooses_the_firmware_and_the_bitstream():
    assert fitted(load_target("aes"), "cwnano", set()).name == "simpleserial-aes"
    assert fitted(load_target("newae-aes"), "cw312-ice40", set()).protocol == "ss2-registers"


def test_numbers_on_a_curve():
    Path("ecc.toml").write_text(
        '[microcontroller]\nreference = "p256"\n[inputs]\n'
        'k = { bytes = 32, role = "secret", command = "k" }\n'
        "x.bytes = 32\ny = { bytes = 32, reversed = true }\n[outputs]\nx.bytes = 32\ny.bytes = 32\n"
    )
    target = load_target("ecc.toml")
    operation, curve = target.operation(), ec.SECP256R1()
    values = operation.draw(np.random.default_rng(1))
    point = ec.EllipticCurvePublicNumbers(values["x"], values["y"], curve).public_key()
    shared = ec.derive_private_key(values["k"], curve).exchange(ec.ECDH(), point)
    assert operation.reference(values)["x"].to_bytes(32) == shared
    sent = target.device.link().starter.payload(pack_fields(operation.inputs, values))
    assert sent == values["k"].to_bytes(32) + values["x"].to_bytes(32) + values["y"].to_bytes(32, "little")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("cwlite-arm", "cwlite_arm", "Did you mean 'cwlite-arm'"),
        ('start = "g"', 'protocol = "simpleserial-2.0"', "unknown protocol"),
        ('start = "g"', 'start = "go"', "one letter"),
        ('start = "g"', 'reference = "aes"', "needs the inputs key and plaintext"),
        ('start = "g"', 'reference = "p256"', "needs the inputs k, x and y"),
        ('start = "g"', "ok_codes = [256]", "from 0 to 255"),
        ('"0001"', '"001"', "hex digits"),
        ('command = "k", ', "", "command must be"),
        ('command = "t"', 'command = "t", v2 = [1]', "a command and a subcommand"),
        ("bytes = 2", "bytes = 246", "would carry 250 bytes"),
        ("spread.toml", "spread.py", "a built-in target or a .toml"),
        ("spread.toml", "chip.toml", "no program for the SoC"),
        ("bytes = 600", "bytes = 500", "these names and sizes"),
        ('simulate = "spread.toml"', "", "cannot run a microcontroller's own code"),
    ],
)
def test_mistakes_are_named(old, new, cause):
    path = Path(write_chip())
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(UsageError, match=cause):
        _ = load_target(path).simulated
