"""The multiplier of blocks on the SoC's bus."""

from itertools import accumulate

from migen import READ_FIRST, Array, C, Case, Cat, If, Memory, Mux, Signal

from sidelab.gateware.accelerator import ADDRESS_BITS, FIRST_REGISTER, Accelerator
from sidelab.gateware.ntt.arithmetic import Logic, Value, any_of, gated
from sidelab.gateware.polymul.basis import PIECE_BITS, Basis, Command
from sidelab.gateware.polymul.lane import LANE_LATENCY, Controls, Lane
from sidelab.gateware.polymul.sampler import GaussianSampler

#: A write of UNIFORM_HIGH starts the sampler, whose result is SAMPLE, in two's complement.
COMMAND, UNIFORM_LOW, UNIFORM_HIGH, SAMPLE = range(FIRST_REGISTER, FIRST_REGISTER + 4)
_WINDOW = 1 << ADDRESS_BITS - 1


def window(basis: Basis, name: str) -> int:
    """Where `a`, `b` or `product` starts: the lowest word of every coefficient, then the next, and so on.

    An operand has `block` coefficients, and the product twice as many.
    """
    return _WINDOW + basis.vectors[name] // 2 * basis.block


class _Sequencer(Logic):
    """The three loops of a command, and the pieces that each turn reads and writes, as (vector, index)."""

    def __init__(self, basis: Basis, start: Value, word: Value) -> None:
        super().__init__("sequencer")
        self.command, self.running = self.signal("command", 2), self.signal("running")
        limits = list(zip(*map(basis.loops, Command), strict=True))
        row, self.sum, self.term = counters = [
            self.signal(name, (max(limit) - 1).bit_length())
            for name, limit in zip(("row", "sum", "term"), limits, strict=True)
        ]
        last_row, self.last_sum, self.last_term = (
            self.wire(name, counter == Array(C(count - 1, len(counter)) for count in limit)[self.command], 1)
            for name, counter, limit in zip(
                ("last_row", "last_sum", "last_term"), counters, limits, strict=True
            )
        )
        next_row = [self.sum.eq(0), row.eq(row + 1), If(last_row, self.running.eq(0))]
        next_sum = [self.term.eq(0), If(self.last_sum, *next_row).Else(self.sum.eq(self.sum + 1))]
        self.sync += [
            If(self.running, If(self.last_term, *next_sum).Else(self.term.eq(self.term + 1))),
            If(start, self.command.eq(word), self.running.eq(1), *(counter.eq(0) for counter in counters)),
        ]
        self.multiplying = self.wire("multiplying", self.command == Command.MULTIPLY)
        self.recovering = self.wire("recovering", self.command == Command.RECOVER)

        at, vector_bits = basis.vectors, (basis.vectors["end"] - 1).bit_length()
        index_bits, lane_bits = basis.block.bit_length() - 1, basis.multipliers.bit_length() - 1
        first = self.wire("first", Cat(*[0] * lane_bits, row), index_bits + 1)
        self.first, upper = first[:index_bits], first[index_bits]
        self.x_index = self.wire("x_index", self.first - gated(self.multiplying, self.term), index_bits)
        self.x_vector, self.destination = (self.signal(name, vector_bits) for name in ("x_vector", "target"))
        self.y_vector = self.wire("y_vector", at["a_residues"] + self.sum, vector_bits)
        piece = self.wire("piece", self.sum - 1, len(self.sum) + 1)
        regions = {
            Command.CONVERT_A: (at["a"] + self.term, at["a_residues"] + self.sum),
            Command.CONVERT_B: (at["b"] + self.term, at["b_residues"] + self.sum),
            Command.MULTIPLY: (
                at["b_residues"] + self.sum,
                at["product_residues"] + Cat(self.last_term, self.sum),
            ),
            Command.RECOVER: (
                at["product_residues"] + Cat(upper, self.term),
                at["product"] + Cat(piece[0], upper, piece[1:]),
            ),
        }
        self.comb += Case(
            self.command,
            {int(key): [self.x_vector.eq(x), self.destination.eq(to)] for key, (x, to) in regions.items()},
        )


class PolymulCore(Accelerator):
    """Multiplies two polynomials of `block` coefficients over the integers, `multipliers` terms a cycle.

    Each lane works on a coefficient of its own. In the schoolbook product, all take the same coefficient
    of `a`, while those of `b` move on by one lane a cycle and wrap around. So a lane finishes coefficient i,
    and then spends the remaining cycles on coefficient `block` + i. Accesses wait until the running command
    ends. No duration depends on data.
    """

    def __init__(self, bits: int, block: int, multipliers: int, sigma: float = 3.2) -> None:
        self.basis = basis = Basis(bits, block, multipliers)
        self.lane_bits = multipliers.bit_length() - 1
        rows = basis.vectors["end"] * block // multipliers
        self.memory = Memory(PIECE_BITS * multipliers, 1 << (rows - 1).bit_length(), name="pieces")
        writer = self.memory.get_port(write_capable=True, we_granularity=PIECE_BITS, async_read=True)
        super().__init__(commit_bits=len(writer.dat_w) + len(writer.adr))
        self.submodules.turn = turn = _Sequencer(
            basis, self.write & (self.address == COMMAND), self.write_data
        )
        self.submodules.stage = stage = Logic("pipeline")
        self.submodules.sampler = sampler = GaussianSampler(sigma)
        self.specials += self.memory, writer

        # # #

        # The bus has both halves of a word read at once, and written one after the other.
        in_window, index_bits = self.address[-1], len(turn.x_index)
        fetching, storing = self.read & in_window, self.select & self.write_enable & in_window & ~self.busy
        low, high, either = (
            Cat(self.address[:index_bits], half, self.address[index_bits:-1])
            for half in (C(0, 1), C(1, 1), self.acknowledge)
        )
        x_row, x_piece = self._reader(
            "x", turn.running | fetching, Mux(self.busy, Cat(turn.x_index, turn.x_vector), low)
        )
        y_wanted = turn.running & turn.multiplying & ~turn.last_term
        _, y_piece = self._reader(
            "y", y_wanted | fetching, Mux(self.busy, Cat(turn.term[:index_bits], turn.y_vector), high)
        )

        valid = stage.delays("valid", turn.running, LANE_LATENCY + 1, reset=True)
        y = stage.wire("y", gated(valid[1], Mux(turn.multiplying, y_piece, self._constant())))
        results, done = self._lanes(x_row, x_piece, y, valid)
        writing = stage.delays(
            "writing", stage.wire("row_done", done & turn.running, 1), len(valid) - 1, reset=True
        )[-1]
        target = stage.delays(
            "target", Cat(*list(turn.first)[self.lane_bits :], turn.destination), len(valid) - 1
        )[-1]
        half = stage.wire(
            "half", Mux(self.acknowledge, self.write_data[PIECE_BITS:], self.write_data[:PIECE_BITS])
        )
        chosen = Cat(self.address & (multipliers - 1) == lane for lane in range(multipliers))
        self.comb += [
            writer.adr.eq(Mux(self.busy, target, either[self.lane_bits :])),
            writer.dat_w.eq(Mux(self.busy, Cat(results), Cat([half] * multipliers))),
            writer.we.eq(Cat([writing] * multipliers) | gated(storing, chosen)),
        ]

        sample_read = stage.register("sample_read", self.read & (self.address == SAMPLE))
        self.sync += [
            If(self.write & (self.address == UNIFORM_LOW), sampler.uniform[:32].eq(self.write_data)),
            If(sampler.start, sampler.uniform[32:].eq(self.write_data)),
        ]
        self.comb += [
            sampler.start.eq(self.write & (self.address == UNIFORM_HIGH)),
            self.busy.eq(any_of([*valid, sampler.busy])),
            self.stall.eq(self.busy & (self.address >= FIRST_REGISTER)),
            self.read_data.eq(
                gated(self.acknowledge, Mux(sample_read, sampler.sample, Cat(x_piece, y_piece)))
            ),
            self.commit.eq(writer.we != 0),
            self.commit_data.eq(Cat(writer.dat_w, writer.adr)),
        ]

    def _reader(self, name: str, enable: Value, address: Value) -> tuple[list[Value], Signal]:
        """A cycle later, the row that holds the piece at `address`, and that piece or zero."""
        stage = self.stage
        port = self.memory.get_port(has_re=True, mode=READ_FIRST)
        self.specials += port
        address = stage.wire(f"{name}_address", address)
        self.comb += [port.adr.eq(address[self.lane_bits :]), port.re.eq(enable)]
        row = [port.dat_r[low : low + PIECE_BITS] for low in range(0, len(port.dat_r), PIECE_BITS)]
        piece = (
            Array(row)[stage.register(f"{name}_lane", address[: self.lane_bits])]
            if self.lane_bits
            else row[0]
        )
        return row, stage.wire(f"{name}_piece", gated(stage.register(f"{name}_read", enable), piece))

    def _rom(self, name: str, width: int, words: list[int], enable: Value, address: Value) -> Signal:
        padded = words + [0] * ((1 << max(1, (len(words) - 1).bit_length())) - len(words))
        memory = Memory(width, len(padded), init=padded, name=name)
        port = memory.get_port(has_re=True, mode=READ_FIRST)
        self.specials += memory, port
        self.comb += [port.adr.eq(address), port.re.eq(enable)]
        return port.dat_r

    def _constant(self) -> Signal:
        turn, tables = self.turn, [self.basis.constants(command) for command in Command]
        *starts, size = accumulate(map(len, tables), initial=0)
        offset = turn.signal("constant", size.bit_length())
        self.sync += offset.eq(Mux(turn.running & ~(turn.last_sum & turn.last_term), offset + 1, 0))
        address = Array(C(start, len(offset)) for start in starts)[turn.command] + offset
        words = [word for table in tables for word in table]
        return self._rom("constants", PIECE_BITS, words, turn.running & ~turn.multiplying, address)

    def _lanes(
        self, x_row: list[Value], x_piece: Value, y: Value, valid: list[Value]
    ) -> tuple[list[Value], Value]:
        """Their results, and whether the turn being issued completes a row of them."""
        basis, turn, stage = self.basis, self.turn, self.stage
        radix = 1 << basis.radix_bits
        words = [pow(p, -1, radix) << PIECE_BITS | p for p in basis.primes]
        channel = stage.delays("channel", turn.sum, 2)[-1]
        constants = self._rom(
            "primes", PIECE_BITS + basis.radix_bits, words, valid[2] & ~turn.recovering, channel
        )
        is_quotient = turn.recovering & (turn.sum == 0)
        controls = Controls(
            stage.delays("carries", turn.recovering & ~is_quotient & ~turn.last_sum, 2)[-1],
            stage.delays("is_quotient", stage.wire("finding_quotient", is_quotient, 1), 2)[-1],
            ~turn.recovering,
            stage.wire("prime_inverse", constants[PIECE_BITS:]),
            stage.register("prime", gated(~turn.recovering, constants[:PIECE_BITS])),
        )
        ending = stage.delays("ending", turn.running & turn.last_term, 2, reset=True)
        sliding = stage.register("sliding", turn.multiplying & (turn.term != 0))
        uses_quotient = stage.wire("uses_quotient", turn.recovering & ending[1])
        # Lane l finishes its lower coefficient l terms after lane 0 has.
        crossing = stage.wire("crossing", turn.running & turn.multiplying & (turn.term == turn.first), 1)
        crossed = stage.delays("crossed", crossing, basis.multipliers + 1, reset=True)

        results, neighbour = [], x_piece
        for number, piece in enumerate(x_row):
            x = stage.signal(f"x{number}", PIECE_BITS)
            closes = stage.wire(f"closes{number}", ending[2] | crossed[number + 2], 1)
            lane = Lane(f"lane{number}", basis.radix_bits, x, y, closes, controls)
            self.submodules += lane
            self.comb += x.eq(Mux(sliding, neighbour, Mux(uses_quotient, lane.quotient, piece)))
            neighbour = lane.register("x", x) if number + 1 < len(x_row) else None
            results.append(lane.result)
        return results, turn.last_term & ~is_quotient | crossed[basis.multipliers - 1]
