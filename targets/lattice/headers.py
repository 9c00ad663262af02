"""The constants of the ring and of both cores, as C headers."""

from sidelab.gateware import keccak
from sidelab.gateware.curve.isa import SEED_WORDS
from sidelab.gateware.masking import core as masked
from sidelab.gateware.masking import lanes
from sidelab.gateware.ntt import core, sequencer
from sidelab.gateware.ntt.ring import Ring, reverse_bits
from sidelab.targets.fields import Polynomial
from sidelab.targets.headers import c_array, c_header


def word_bits(ring: Ring) -> int:
    """The width in which software computes. It needs one bit for a sign."""
    return 32 if ring.q < 1 << 31 else 64


def ring_headers(ring: Ring) -> dict[str, str]:
    radix = 1 << word_bits(ring)

    def montgomery(value: int) -> int:
        return -value * radix % ring.q

    numbers = {
        "Q_INVERSE": pow(ring.q, -1, radix),
        "MONTGOMERY_ONE": montgomery(1),
        "MONTGOMERY_SQUARE": montgomery(-radix),
        "ROOT": montgomery(ring.root),
        "SCALE": montgomery(ring.scale),
        "SCALED_TWIDDLE": montgomery(ring.scale * ring.twiddle(1)),
    }
    sizes = {
        "N": ring.n,
        "Q": ring.q,
        "Q_BITS": ring.q.bit_length(),
        "PARTS": ring.parts,
        "POINTS": ring.points,
        "ROUNDS": ring.rounds,
        "WORD_BITS": word_bits(ring),
    }
    low, high = ring.twiddle_factors()
    tables = {
        "TWIDDLES": [first * second for first in high for second in low],
        "TWIDDLES_LOW": low,
        "TWIDDLES_HIGH": high,
    }
    mirrors = (reverse_bits(i, ring.n.bit_length() - 1) for i in range(0, ring.n // 2, 2))
    return {
        "ring.h": c_header(
            {**sizes, **{name: f"{value}u" for name, value in numbers.items()}},
            f"typedef uint{8 * Polynomial(ring.n, ring.q).element_bytes}_t coefficient_t;",
        ),
        "twiddles.h": c_header(
            {"TWIDDLE_LOW_BITS": ring.low_bits},
            *(c_array("coefficient_t", name, map(montgomery, table)) for name, table in tables.items()),
            c_array("uint16_t", "MIRRORS", mirrors),
        ),
    }


def core_headers() -> dict[str, str]:
    ntt = {
        **{f"NTT_{name}": getattr(core, name) for name in ("COMMAND", "ORDER", "SELECT", "WINDOW")},
        **{f"NTT_{opcode.name}": opcode.value for opcode in sequencer.Opcode},
        **{f"NTT_{name.upper()}_SHIFT": shift for name, shift in sequencer.FIELDS.items()},
    }
    registers = ("START", "ABSORB", "FINISH", "SQUEEZE", "TAIL_LENGTH_SHIFT")
    functions = keccak.FUNCTIONS
    return {
        "ntt_core.h": c_header(ntt),
        "keccak.h": c_header(
            {
                **{f"KECCAK_{name}": getattr(keccak, name) for name in registers},
                **{function.name.upper(): index for index, function in enumerate(functions)},
            },
            c_array("uint8_t", "KECCAK_RATE_WORDS", (function.rate_words for function in functions)),
            c_array("uint8_t", "KECCAK_SUFFIXES", (function.suffix for function in functions)),
            c_array("uint8_t", "KECCAK_ROTATIONS", keccak.rotations()),
            c_array("uint64_t", "KECCAK_ROUND_CONSTANTS", keccak.round_constants()),
        ),
    }


def gadget_header() -> dict[str, str]:
    names = ("SEED", "LOW", "HIGH", "PERMUTE", "SAMPLE", "TEST", "EXECUTE", "LANE_BITS")
    defines = {
        **{f"MASKED_{name}": getattr(masked, name) for name in names},
        # One more than the state has, since the generator's output is a cycle behind it.
        "MASKED_SEED_WORDS": SEED_WORDS + 1,
        "LANES_STATE": lanes.STATE,
        "LANES_FREE": lanes.FREE,
        **{f"LANES_{name.upper()}_SHIFT": shift for name, shift in lanes.SHIFTS.items()},
    }
    return {"masked_core.h": c_header(defines)}
