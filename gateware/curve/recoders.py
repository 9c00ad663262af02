"""The key unit's recoders. Each reads the scalar from its low end, and pushes one digit after another."""

from migen import Array, C, Case, Cat, If, Mux, Replicate, Signal

from sidelab.gateware.curve import isa
from sidelab.gateware.curve.parts import Logic, Store, Value, control, register
from sidelab.gateware.curve.recodings import FACTORS, LOOK_AHEAD, Recoding

_DIGIT_BITS = isa.OPERAND_BITS["digit"]


class Recoder(Logic):
    """Works from the cycle after `start`, which gives the scalar's `length` in bits, while `busy`."""

    def __init__(self, length_bits: int) -> None:
        self.start = Signal()
        self.length = Signal(length_bits)
        self.coin = Signal()
        self.busy = control("recoder_busy")
        self.push = Signal()
        self.digit = Signal(_DIGIT_BITS)
        #: A byte to put back into the scalar's memory.
        self.rewrite = Signal()
        self.rewritten_address = Signal(length_bits - 3)
        self.rewritten = Signal(8)


class WindowRecoder(Recoder):
    """Signed windows, at one bit a cycle. A negative digit leaves a carry for the bits above its window."""

    def __init__(self, recoding: Recoding, scalar: Store, length_bits: int) -> None:
        super().__init__(length_bits)
        width = recoding.width
        position = register("recoder_position", length_bits + 1)
        window, carry = register("recoder_window", width), register("recoder_carry")
        room, skip = register("recoder_room", 3), register("recoder_skip", 3)

        # # #

        length = self.delayed("recoder_length", self.length, self.start)
        reading = self.wire(self.busy & (position < length))
        incoming = scalar.read(reading, position, 1) & self.delayed("recoder_read", reading)
        self.comb += self.push.eq(self.busy & (position > width))

        sizes = range(1, width + 1) if recoding.fixed else (width,)
        signed = {
            size: Cat(C(1), window[1:size], Replicate(window[size - 1], _DIGIT_BITS - size))
            if size > 1
            else 1
            for size in sizes
        }
        odd = self.wire((skip == 0) & (window[0] ^ carry))
        self.comb += If(odd, Case(room, {size: self.digit.eq(digit) for size, digit in signed.items()}))
        step = [
            position.eq(position + 1),
            window.eq(Cat(window[1:], incoming)),
            If(odd, carry.eq(self.digit[-1]), skip.eq(room - 1)).Elif(skip != 0, skip.eq(skip - 1)),
            If(position == length + width + 1, self.busy.eq(0)),
        ]
        if recoding.fixed:
            step.append(If(self.push, room.eq(Mux(room == 1, width, room - 1))))
        start = [self.busy.eq(1), room.eq(width), *(state.eq(0) for state in (position, window, carry, skip))]
        self.sync += If(self.start, *start).Elif(self.busy, *step)


class MultiBaseRecoder(Recoder):
    """Tests what divides the scalar, as Chabrier and Tisserand do, and divides it in place.

    A pass divides the stored number from the top, a byte a cycle, and finds the quotient's residues. What is
    left of the scalar is that number plus `carry`, so that a digit of ±1 needs no pass of its own.
    """

    def __init__(self, recoding: Recoding, scalar: Store, length_bits: int) -> None:
        super().__init__(length_bits)
        top, address = register("recoder_top", length_bits - 3), register("recoder_address", length_bits - 3)
        reading, deciding = control("recoder_reading"), control("recoder_deciding")
        divisor, remainder = register("recoder_divisor", 3), register("recoder_remainder", 3)
        low_byte, residue = register("recoder_low_byte", 8), register("recoder_residue", 4)
        carry, large = register("recoder_carry"), register("recoder_large")

        # # #

        # One byte of long division.
        byte = scalar.read(reading, address, 8)
        dividing = self.delayed("recoder_dividing", reading, reset=True)
        place = self.delayed("recoder_place", address)
        rest = remainder
        quotient: list[Value] = []
        for bit in reversed(range(8)):
            partial = self.wire(Cat(byte[bit], rest))
            quotient.insert(0, self.wire(partial >= divisor))
            rest = self.wire(Mux(quotient[0], partial - divisor, partial), 3)
        self.comb += [
            self.rewrite.eq(dividing),
            self.rewritten_address.eq(place),
            self.rewritten.eq(Cat(quotient)),
        ]
        # 16 = 1 (mod 15), so the residue is that of the sum of the nibbles.
        nibbles = self.wire(residue + self.rewritten[:4] + self.rewritten[4:], 6)
        self.sync += [
            deciding.eq(dividing & (place == 0)),
            If(reading, address.eq(address - 1), reading.eq(address != 0)),
            If(
                dividing,
                remainder.eq(rest),
                low_byte.eq(self.rewritten),
                residue.eq(Mux(nibbles >= 30, nibbles - 30, Mux(nibbles >= 15, nibbles - 15, nibbles))),
                If(place != 0, If(self.rewritten != 0, large.eq(1)).Elif(~large, top.eq(place - 1))),
            ),
        ]

        # Choose the next digit.
        low_bits = LOOK_AHEAD.bit_length() - 1
        stored = {(k % LOOK_AHEAD) | (k % 15) << low_bits: k for k in range(15 * LOOK_AHEAD)}
        choices = [
            C(recoding.moves(stored.get(key, 0) + added)[:2][-coin] % (1 << _DIGIT_BITS), _DIGIT_BITS)
            for coin in range(1 + recoding.randomized)
            for added in range(2)
            for key in range(16 * LOOK_AHEAD)
        ]
        situation = Cat(low_byte[:low_bits], residue, carry, *[self.coin][: recoding.randomized])
        small = self.wire(low_byte + carry, 9)
        ended = self.wire(~large & (small <= 1))
        self.comb += [
            self.push.eq(deciding),
            self.digit.eq(Mux(ended, small, Array(choices)[self.wire(situation)])),
        ]

        def new_pass(first: Value, by: Value) -> list[Value]:
            return [
                reading.eq(1),
                address.eq(first),
                divisor.eq(by),
                remainder.eq(0),
                residue.eq(0),
                large.eq(0),
            ]

        factor: Value = 2
        for digit, base in FACTORS.items():
            factor = Mux(self.digit == digit, base, factor)
        last_byte = self.wire(self.length - 1, length_bits)[3:]
        self.sync += [
            If(deciding & ended, self.busy.eq(0)),
            If(deciding & ~ended, *new_pass(top, factor), If(self.digit[0], carry.eq(self.digit[-1]))),
            If(self.start, *new_pass(last_byte, 1), self.busy.eq(1), top.eq(last_byte), carry.eq(0)),
        ]
