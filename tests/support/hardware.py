"""A user's AES design, modelled in Python: quick to run, and with a current that tests can predict."""

from collections import deque

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from sidelab.lab.chipwhisperer.package import chipwhisperer
from sidelab.lab.chipwhisperer.virtual.bench import VirtualHusky, VirtualLite, VirtualNano, VirtualPro
from sidelab.lab.chipwhisperer.virtual.board import Activity, Board
from sidelab.lab.chipwhisperer.virtual.bus import modelled_scope

KEY, PLAINTEXT, CIPHERTEXT, GO, CORE_TYPE = 0x0A, 0x06, 0x09, 0x05, 0x02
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
{"clock_hz = 10_000_000" * ("clock_source" in extra)}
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


class AesBoard(Board):
    """It frames its replies with the package's own CRC and stuffing. Bytes take their time on the line."""

    #: Cycles since the trigger's rise in which it is low again.
    gaps = slice(0)
    #: For so many cycles it still works after the trigger has fallen.
    overrun = 0

    #: The CW305's switch that sends the clock to HS1, and the address bits that count a register's bytes.
    k16, count_bits = True, 7

    def __init__(self, protocol, duration, makes_clock=False):
        super().__init__()
        self.protocol, self.duration, self.makes_clock = protocol, duration, makes_clock
        self.cycle = 0
        self.coder = chipwhisperer().targets.SimpleSerial2()
        #: Makes this many of the next outputs wrong.
        self.errors = 0
        self.configure()

    def configure(self):
        self.reset()

    def reset(self):
        self.request, self.registers, self.left = bytearray(), {KEY: bytes(16)}, np.zeros(0)
        #: Bytes on their way to the board and from it, each with the cycle of its arrival.
        self.incoming, self.outgoing = deque(), deque()

    @property
    def busy(self):
        return bool(self.incoming or self.outgoing or len(self.left))

    def queue(self, line, data):
        start = max(line[-1][0] if line else 0, self.cycle)
        line.extend((start + 10 * self.cycles_a_bit * (n + 1), byte) for n, byte in enumerate(data))

    def arrived(self, line):
        return bytes(line.popleft()[1] for _ in range(sum(due <= self.cycle for due, _ in line)))

    def send(self, data):
        self.queue(self.incoming, data)

    def hear(self, data):
        ending = b"\n" if self.protocol == "simpleserial-1.1" else b"\0"
        # The package starts version 1 with a run of x, which the firmware skips.
        data = data.replace(b"x", b"") if ending == b"\n" else data
        *whole, self.request = (self.request + data).split(ending)
        for request in filter(None, whole):
            if ending == b"\n":
                command = {"k": KEY, "p": PLAINTEXT, "v": None}.get(chr(request[0]), "silence")
                self.handle(
                    command, bytes.fromhex(request[1:].decode()) if command in (KEY, PLAINTEXT) else b""
                )
            elif self.protocol == "ss2-registers":
                self.coder._unstuff_data(frame := request + b"\0")
                address = int.from_bytes(frame[4:8], "little")
                if frame[2] == ord("W"):
                    self.write_register(address, bytes(frame[8:-2]))
                else:
                    self.answer("#", self.read_register(address, frame[8]))
                self.answer("e", b"\0")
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
        self.left, self.delay = current(plaintext, self.duration(plaintext) + self.overrun), 37
        self.levels = np.arange(len(self.left)) < len(self.left) - self.overrun
        self.levels[self.gaps] = False
        self.registers[CIPHERTEXT] = (
            encrypt(self.registers[KEY], plaintext) if self.errors <= 0 else bytes(16)
        )
        self.errors -= 1

    def answer(self, kind, data):
        if self.protocol == "simpleserial-1.1":
            self.queue(self.outgoing, (kind.replace("e", "z") + data.hex().upper() + "\n").encode())
        elif self.protocol != "cw305-registers":
            body = [ord(kind), len(data), *data]
            self.queue(self.outgoing, self.coder._stuff_data([0, *body, self.coder._calc_crc(body), 0]))

    def advance(self, cycles, measured):
        # It stops early where a request or an operation ends.
        ends = [self.incoming[-1][0] - self.cycle] if self.incoming else []
        ends += [self.delay + len(self.left)] if len(self.left) else []
        cycles = max(1, int(np.ceil(min([cycles, *ends]))))
        trigger, milliamperes = np.zeros(cycles, np.uint8), np.zeros(cycles)
        self.cycle += cycles
        if len(self.left):
            waited = min(self.delay, cycles)
            now, self.left = self.left[: cycles - waited], self.left[cycles - waited :]
            self.delay -= waited
            levels, self.levels = self.levels[: len(now)], self.levels[len(now) :]
            trigger[waited : waited + len(now)], milliamperes[waited : waited + len(now)] = levels, now
            if not len(self.left) and "simpleserial" in self.protocol:
                self.answer("r", self.registers[CIPHERTEXT])
                self.answer("e", b"\0")
        self.hear(self.arrived(self.incoming))
        self.received += self.arrived(self.outgoing)
        return Activity(trigger, milliamperes)

    def disturb(self, lengths):
        """A short cycle corrupts the output, and a shorter one stops the design."""
        if min(lengths) < 0.3:
            self.left = np.zeros(0)
        elif min(lengths) < 0.5:
            self.registers[CIPHERTEXT] = bytes(16)
        return self.advance(1, False)

    @property
    def sends_clock(self):
        return self.makes_clock and (self.k16 or self.registers.get(0) == b"\x09")

    def write_register(self, address, data):
        self.registers[address >> self.count_bits] = data[::-1]
        if address >> self.count_bits == GO:
            self.start()

    def usb_trigger(self):
        self.start()

    def read_register(self, address, size):
        register = address >> self.count_bits
        if register == GO:
            return bytes([bool(len(self.left))])
        return b"\2" if register == CORE_TYPE else self.registers[register][::-1][:size]


class _WithAes:
    #: The cycles that an encryption takes.
    duration = staticmethod(lambda plaintext: 300)

    def _simulated_board(self, device):
        board = AesBoard(device.target.protocol, self.duration, device.fitting(None).board_clock)
        board.count_bits = device.target.count_bits
        return board


class AesHusky(_WithAes, VirtualHusky):
    name = "virtual-aes-husky"


class AesPro(_WithAes, VirtualPro):
    name = "virtual-aes-pro"


class AesLite(_WithAes, VirtualLite):
    name = "virtual-aes-lite"


class AesNano(_WithAes, VirtualNano):
    name = "virtual-aes-nano"

    def _require_fit(self, scope, device, fitting):
        """The design stands for any target, though a Nano drives no FPGA board."""


connected_scope = modelled_scope
