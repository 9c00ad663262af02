"""Descriptions and hex files for tests of microcontrollers."""

from pathlib import Path

SPREAD_C = """
void spread(unsigned char *wide, unsigned char *tail, const unsigned char *key, const unsigned char *data)
{
    for (int i = 0; i < 600; i++)
        wide[i] = key[i % 4] + data[i % 2] + i;
    *tail = wide[599];
}
"""
SPREAD = """
[firmware]
files = ["spread.c"]
function = "spread"
arguments = [
    { name = "wide", role = "output", bytes = 600 },
    { name = "tail", role = "output", bytes = 1 },
    { name = "key", role = "secret", bytes = 4 },
    { name = "data", role = "public", bytes = 2 },
]
"""
CHIP = """
[microcontroller]
board = "cwlite-arm"
simulate = "spread.toml"
max_cycles = 60_000
setup = [{ command = "s", data = "0001" }]
start = "g"
%s
[inputs]
key = { bytes = 4, role = "secret", command = "k", length_byte = true, reversed = true }
data = { bytes = 2 }
[outputs]
wide = { bytes = 600 }
tail = { bytes = 1, command = "t" }
"""


def write_chip(extra=""):
    """A firmware with every kind of command, and a reply that is three times the scope's buffer."""
    for name, text in {"spread.c": SPREAD_C, "spread.toml": SPREAD, "chip.toml": CHIP % extra}.items():
        Path(name).write_text(text)
    return "chip.toml"


def write_hex(name, address, data):
    def record(offset, kind, content):
        body = bytes([len(content), offset >> 8, offset & 0xFF, kind]) + content
        return f":{(body + bytes([-sum(body) % 256])).hex().upper()}\r\n"

    lines = [record(0, 4, (address >> 16).to_bytes(2))]
    lines += [record(at + address % 65536, 0, data[at : at + 16]) for at in range(0, len(data), 16)]
    Path(name).write_bytes("".join([*lines, record(0, 1, b"")]).encode())
    return name
