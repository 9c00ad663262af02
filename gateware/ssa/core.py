"""The multiplier on the SoC's bus: its elements, joined as a hypercube, and their schedule."""

from functools import reduce
from operator import and_

from migen import C, Cat, If, Mux, Signal

from sidelab.gateware.accelerator import ADDRESS_BITS, FIRST_REGISTER, Accelerator
from sidelab.gateware.ntt.arithmetic import Value, any_of, gated
from sidelab.gateware.ssa.buffers import Packet
from sidelab.gateware.ssa.carry import CarryRecovery
from sidelab.gateware.ssa.element import Element, Schedule
from sidelab.gateware.ssa.field import WIDTH
from sidelab.gateware.ssa.plan import DIGIT_BITS, Plan, Stage

COMMAND = FIRST_REGISTER
_WINDOW_BITS = ADDRESS_BITS - 2
#: Arrays of digits, least first, one to a word. The operands are written, and the product is read.
OPERAND_A, OPERAND_B, PRODUCT = (window << _WINDOW_BITS for window in (1, 2, 3))
_LAST_STEP_SHIFT = 8


def command(plan: Plan, first: Stage, last: Stage | None = None) -> int:
    """Runs one stage, or all from `first` to `last`."""
    return plan.stage_steps(first)[0] | plan.stage_steps(last or first)[-1] << _LAST_STEP_SHIFT


class SsaCore(Accelerator):
    """Multiplies two operands, all of whose points / 2 digits must be written anew each time.

    A pass of a transform, and the pointwise product, take points / (elements × lanes) cycles and the
    pipeline's depth. Accesses wait until the running command ends. No duration depends on data.
    """

    def __init__(self, bits: int, elements: int = 1, lanes: int = 1) -> None:
        plan = Plan(bits, elements, lanes)
        schedule, target = Schedule(plan), Signal(2, name_override="target_buffer")
        self.elements = [Element(number, plan, schedule, target) for number in range(elements)]
        carrying = schedule.wire("carrying", schedule.when(lambda step: step.stage is Stage.CARRY))
        carry = CarryRecovery(plan, self.elements, schedule.start & carrying)
        written = Cat(point for element in self.elements for point in element.incoming.points)
        super().__init__(commit_bits=len(written))
        self.submodules += schedule, carry, *self.elements

        # # #

        last = schedule.signal("last_step", len(schedule.number))
        finished = Mux(carrying, carry.finished, reduce(and_, (each.finished for each in self.elements)))
        self.sync += [
            schedule.start.eq(0),
            If(
                self.write & (self.address == COMMAND),
                schedule.number.eq(self.write_data),
                last.eq(self.write_data[_LAST_STEP_SHIFT:]),
                schedule.start.eq(1),
                schedule.running.eq(1),
            ).Elif(
                schedule.running & ~schedule.start & finished,
                If(schedule.number == last, schedule.running.eq(0)).Else(
                    schedule.number.eq(schedule.number + 1), schedule.start.eq(1)
                ),
            ),
        ]
        window = self.address[_WINDOW_BITS:]
        self.comb += [
            self.busy.eq(schedule.running),
            self.stall.eq(self.busy & (self.address >= FIRST_REGISTER)),
            target.eq(Mux(self.busy, schedule.choose(lambda step: step.target), window[1])),
            carry.fetch.eq(self.read & (window == PRODUCT >> _WINDOW_BITS)),
            carry.index.eq(self.address),
            self.read_data.eq(carry.digit),
            self.commit.eq(carry.writing | any_of([each.incoming.lanes != 0 for each in self.elements])),
            self.commit_data.eq(Mux(carry.writing, carry.digits, written)),
        ]

        index = schedule.wire("digit_index", C(0, plan.index_bits) - self.address, plan.index_bits)
        place = [index[bit] for bit in plan.operand_layout]
        lane = schedule.wire("digit_lane", Cat(*place[plan.row_bits : plan.position_bits], 0))
        holder = schedule.wire("digit_element", Cat(*place[plan.position_bits :], 0))
        digit = Cat(self.write_data[:DIGIT_BITS], C(0, WIDTH - DIGIT_BITS))
        loaded = Packet(Cat(lane == i for i in range(lanes)), Cat(place[: plan.row_bits]), [digit] * lanes)
        loading = self.write & (window[0] != window[1])
        for number, element in enumerate(self.elements):
            offers = [(loading & (holder == number), loaded)]
            staying = element.outgoing.lanes[0] & ~any_of([C(0, 1), *element.leaving])
            offers.append((staying, element.outgoing))
            for dimension in range(len(element.leaving)):
                neighbour = self.elements[number ^ 1 << dimension]
                offers.append(
                    (neighbour.outgoing.lanes[0] & neighbour.leaving[dimension], neighbour.outgoing)
                )
            self._deliver(element, offers)

    def _deliver(self, element: Element, offers: list[tuple[Value, Packet]]) -> None:
        taken = [element.wire(f"takes{i}", condition, 1) for i, (condition, _) in enumerate(offers)]
        packets = [element.incoming, *(packet for _, packet in offers)]
        wires = ((packet.lanes, packet.position, *packet.points) for packet in packets)
        for wire, *choices in zip(*wires, strict=True):
            self.comb += wire.eq(any_of([gated(*pair) for pair in zip(taken, choices, strict=True)]))
