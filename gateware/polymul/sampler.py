"""A discrete Gaussian sampler that scans the whole of a cumulative table for every sample."""

from decimal import Decimal, localcontext
from itertools import accumulate

from migen import READ_FIRST, If, Memory, Mux, Signal

from sidelab.gateware.ntt.arithmetic import Logic

UNIFORM_BITS = 63
MIN_SIGMA, MAX_SIGMA = 1, 100
#: Beyond this many deviations, the tail is far below 2^-UNIFORM_BITS.
_TAIL = 12


def thresholds(sigma: float) -> list[int]:
    """Entry k is 2^63 × Pr(|x| > k), where Pr(x) goes as exp(-x² / 2σ²), for as long as that is not zero."""
    if not MIN_SIGMA <= sigma <= MAX_SIGMA:
        raise ValueError(f"sigma must be from {MIN_SIGMA} to {MAX_SIGMA}, not {sigma:g}")
    with localcontext(prec=50):
        variance = Decimal(repr(sigma)) ** 2
        weights = [2 * (-x * x / (2 * variance)).exp() for x in range(int(_TAIL * sigma), 0, -1)]
        tails = list(accumulate(weights))
        entries = (round(tail / (1 + tails[-1]) * 2**UNIFORM_BITS) for tail in reversed(tails))
        return [entry for entry in entries if entry]


class GaussianSampler(Logic):
    """From `start`, it is `busy` for one cycle more than the table is long, and then `sample` is valid.

    The magnitude is the number of entries above the low 63 bits of `uniform`, whose top bit is the sign.
    """

    def __init__(self, sigma: float) -> None:
        super().__init__("gaussian")
        entries = thresholds(sigma)
        self.start = Signal()
        self.uniform = self.signal("uniform", UNIFORM_BITS + 1, reset_less=True)

        # # #

        index, scanning = self.signal("index", len(entries).bit_length()), self.signal("scanning")
        padded = entries + [0] * ((1 << len(index)) - len(entries))
        table = Memory(UNIFORM_BITS + 1, len(padded), init=padded, name="gaussian_table")
        port = table.get_port(has_re=True, mode=READ_FIRST)
        self.specials += table, port
        self.comb += [port.adr.eq(index), port.re.eq(scanning)]
        self.comparing = self.register("comparing", scanning, reset=True)
        magnitude = self.signal("magnitude", len(index), reset_less=True)
        self.sync += [
            If(scanning, index.eq(index + 1), If(index == len(entries) - 1, scanning.eq(0))),
            If(self.comparing, magnitude.eq(magnitude + (self.uniform[:UNIFORM_BITS] < port.dat_r))),
            If(self.start, index.eq(0), magnitude.eq(0), scanning.eq(1)),
        ]
        self.busy = scanning | self.comparing
        self.sample = self.wire("sample", Mux(self.uniform[-1], 0 - magnitude, magnitude), 32)
