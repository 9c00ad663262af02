"""What all functional units have in common: the buses that feed them and collect their results."""

from dataclasses import dataclass

from migen import If, Signal

from sidelab.gateware.curve.parts import Logic, Store, Transfer, Value, control


@dataclass(frozen=True)
class Buses:
    #: A program runs.
    running: Value
    #: LAUNCH issues in this cycle, for the unit `launched`.
    launch: Value
    launched: Value
    #: The register file is being read; the words are on `a` and `b` one cycle later.
    reading: Transfer
    valid: Value
    unit: Value
    mode: Value
    word: Value
    a: Value
    b: Value
    #: A unit's result is being read; the word is due one cycle later.
    writing: Transfer
    modulus: Store


class Unit(Logic):
    """Takes two operands word by word, low word first, and holds its result until the next LAUNCH.

    A result may be off by the modulus. The write-back path, which all units share, corrects it.
    """

    def __init__(self, name: str, number: int, buses: Buses) -> None:
        self.number = number
        self.busy = control(f"{name}_busy")
        self.finish = Signal()
        self.result = Signal(len(buses.a))
        self.too_large = Signal()
        self.negative = Signal()

        self.launch = self.wire(buses.launch & (buses.launched == number))
        self.fed = self.wire(buses.valid & (buses.unit == number))
        self.fetch = self.wire(buses.writing.active & (buses.writing.unit == number))

        # # #

        self.sync += If(self.launch, self.busy.eq(1)).Elif(self.finish, self.busy.eq(0))
