"""A user's AES design, modelled in Python: quick to run, and with a current that tests can predict."""

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from sidelab.lab.chipwhisperer import bench as real
from sidelab.lab.chipwhisperer.package import chipwhisperer
from sidelab.lab.chipwhisperer.virtual.bench import VirtualHusky, VirtualLite, VirtualPro
from sidelab.lab.chipwhisperer.virtual.board import Activity

KEY, PLAINTEXT, CIPHERTEXT, GO = 0x0A, 0x06, 0x09, 0x05
_WAYS = {
    "simpleserial-1.1": ('command = "k"', 'command = "p"', ""),
    "simpleserial-2.1": ("command = 1, subcommand = 2", "command = 1, subcommand = 1", ""),
    "cw305-registers": tuple(f"register = {at}, reversed = true" for at in (KEY, PLAINTEXT, CIPHERTEXT)),
}


def write_target(folder, protocol="simpleserial-2.1", extra="", board="cw305", max_cycles=400_000):
    key, plaintext, ciphertext = _WAYS[protocol]
    (folder / "aes.toml").write_text(f"""
[bitstream]
board = "{board}"
protocol = "{protocol}"
reference = "aes"
max_cycles = {max_cycles}
{f"start = {GO}" * (protocol == "cw305-registers")}
{extra}
[inputs]
key = {{ bytes = 16, role = "secret", {key} }}
plaintext = {{ bytes = 16, {plaintext} }}
[outputs]
ciphertext = {{ bytes = 16{", " * bool(ciphertext)}{ciphertext} }}
""")
    return str(folder / "aes.toml")


def encrypt(key, plaintext):
    return Cipher(algorithms.AES(key), modes.ECB()).encryptor().update(plaintext)


def current(plaintext, cycles):
    """In mA, for each cycle since the trigger: noise that follows from the plaintext."""
    return np.random.default_rng(int.from_bytes(plaintext)).uniform(-2, 2, cycles)


class AesBoard:
    """It frames its replies with the package's own CRC and stuffing."""

    cycles_a_bit = 32

    def __init__(self, protocol, duration, makes_clock=False):
        self.protocol, self.duration, self.makes_clock = protocol, duration, makes_clock
        self.coder = chipwhisperer().targets.SimpleSerial2()
        self.received = bytearray()
        #: Makes this many of the next outputs wrong.
        self.errors = 0
        self.configure()

    def configure(self):
        self.reset()

    def reset(self):
        self.request, self.registers, self.left = bytearray(), {KEY: bytes(16)}, np.zeros(0)

    def send(self, data):
        ending = b"\n" if self.protocol == "simpleserial-1.1" else b"\0"
        *whole, self.request = (self.request + data).split(ending)
        for request in filter(None, whole):
            if ending == b"\n":
                command = {"k": KEY, "p": PLAINTEXT, "v": None}.get(chr(request[0]), "silence")
                self.handle(
                    command, bytes.fromhex(request[1:].decode()) if command in (KEY, PLAINTEXT) else b""
                )
            else:
                self.coder._unstuff_data(frame := request + b"\0")
                self.handle({(1, 2): KEY, (1, 1): PLAINTEXT}.get(tuple(frame[1:3])), bytes(frame[4:-2]))

    def handle(self, command, data):
        self.registers[command] = data
        if command == PLAINTEXT:
            self.start()
        elif command != "silence":
            self.answer("e", b"\0")

    def start(self):
        plaintext = self.registers[PLAINTEXT]
        self.left, self.delay = current(plaintext, self.duration(plaintext)), 37
        self.registers[CIPHERTEXT] = (
            encrypt(self.registers[KEY], plaintext) if self.errors <= 0 else bytes(16)
        )
        self.errors -= 1

    def answer(self, kind, data):
        if self.protocol == "simpleserial-1.1":
            self.received += (kind.replace("e", "z") + data.hex().upper() + "\n").encode()
        elif self.protocol == "simpleserial-2.1":
            body = [ord(kind), len(data), *data]
            self.received += bytes(self.coder._stuff_data([0, *body, self.coder._calc_crc(body), 0]))

    def advance(self, cycles, measured):
        trigger, milliamperes = np.zeros(cycles, np.uint8), np.zeros(cycles)
        if len(self.left):
            waited = min(self.delay, cycles)
            now, self.left = self.left[: cycles - waited], self.left[cycles - waited :]
            self.delay -= waited
            trigger[waited : waited + len(now)], milliamperes[waited : waited + len(now)] = 1, now
            if not len(self.left):
                self.answer("r", self.registers[CIPHERTEXT])
                self.answer("e", b"\0")
        return Activity(trigger, milliamperes)

    def expect_glitches(self):
        pass

    def disturb(self, lengths):
        """A short cycle corrupts the output, and a shorter one stops the design."""
        if min(lengths) < 0.3:
            self.left = np.zeros(0)
        elif min(lengths) < 0.5:
            self.registers[CIPHERTEXT] = bytes(16)
        return self.advance(1, False)

    def fpga_write(self, register, data):
        self.registers[register] = bytes(data[::-1])
        if register == GO:
            self.start()

    def fpga_read(self, register, size):
        if register == GO:
            return [int(bool(len(self.left) and self.advance(1000, False)))]
        return list(self.registers[register][::-1][:size])


class _WithAes:
    #: The cycles that an encryption takes.
    duration = staticmethod(lambda plaintext: 300)

    def _simulated_board(self, device):
        return AesBoard(device.target.protocol, self.duration, device.fitting(None).board_clock)


class AesHusky(_WithAes, VirtualHusky):
    name = "virtual-aes-husky"


class AesPro(_WithAes, VirtualPro):
    name = "virtual-aes-pro"


class AesLite(_WithAes, VirtualLite):
    name = "virtual-aes-lite"


def connected_scope():
    """The virtual scope that the bench is using now."""
    return real._open[0].rig.scope.handle
