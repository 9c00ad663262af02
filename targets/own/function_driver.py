"""Hands arguments to a user's function, and reads from the RAM what went wrong in it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from sidelab.gateware.memory_map import RAM_BASE
from sidelab.lab.batches import Executions
from sidelab.lab.design import Execution, Status
from sidelab.lab.errors import SidelabError
from sidelab.lab.support.elf import symbol_address
from sidelab.lab.support.source_lines import SourceLines
from sidelab.targets.own.arguments import Buffers
from sidelab.targets.own.function_runtime import is_of_runtime
from sidelab.targets.soc import RAM, CommandBuffer

if TYPE_CHECKING:
    from sidelab.lab.sim.simulation import Simulation

_GUARD = 0xA5
#: The slowest processor is through the trap handler by then.
_HANDLER_CYCLES = 2000
#: The bus monitor's interrupt comes a few instructions late, when a frame may have been left again.
_LATE_STACK_BYTES = 256
_UNMAPPED = 0x8000_0007
#: By RISC-V's `mcause`.
_CAUSES = {
    0: "a jump to a misaligned address",
    2: "an illegal instruction",
    4: "a misaligned load",
    6: "a misaligned store",
    11: "an ecall",
    _UNMAPPED: "an access outside the RAM, as through a null pointer",
}


@dataclass(frozen=True)
class FunctionDriver(CommandBuffer):
    buffers: Buffers
    elf: bytes = field(repr=False)
    #: The description's table, for messages.
    place: str
    ram_bytes: int
    boot_cycles: int

    def boot(self, simulation: "Simulation") -> None:
        simulation.drive("uart_rx", 1)
        simulation.run(self.boot_cycles, until="control_done")
        self._check_stack(simulation)
        if cause := self.trap_cause(simulation, 0):
            raise SidelabError(f"{self.place}: the setup or a constructor trapped: {cause}")
        if not simulation.read("control_done")[0]:
            raise SidelabError(
                f"{self.place}: the setup or a constructor has not returned after {self.boot_cycles:,} "
                "cycles; if it needs more, raise max_cycles"
            )
        blank = np.where(self.buffers.guards(), _GUARD, 0).astype(np.uint8)
        simulation.write_memory(RAM, self.address + self._INPUT, blank.view("<u4"))

    def start(self, simulation: "Simulation", executions: Sequence[Execution]) -> None:
        batch = Executions.of(executions)
        spread = np.full((len(batch), 4 * self.input_words), _GUARD, np.uint8)
        for slot in self.buffers.inputs:
            spread[:, slot.start : slot.end] = batch.inputs[:, slot.packed : slot.packed + slot.size]
        super().start(simulation, replace(batch, inputs=spread))

    def reply_words(self, output_bytes: int) -> Sequence[int]:
        spans = (range(slot.start // 4, -(-slot.end // 4)) for slot in self.buffers.outputs)
        return (self.address + self._STATUS, *(self.output_address + word for span in spans for word in span))

    def collect(self, simulation: "Simulation", lanes: np.ndarray, size: int) -> list[tuple[Status, bytes]]:
        slots, replies = self.buffers.outputs, super().collect(simulation, lanes, self.buffers.output_bytes)
        return [
            (status, b"".join(data[slot.start : slot.end] + bytes(-slot.size % 4) for slot in slots)[:size])
            for status, data in replies
        ]

    def check(self, simulation: "Simulation") -> None:
        self._check_stack(simulation)
        guards = self.buffers.guards()
        held = simulation.read_memory(RAM, self.address + self._INPUT, len(guards) // 4).view(np.uint8)
        if (written := guards & (held != _GUARD).any(axis=0)).any():
            raise SidelabError(f"{self.place}: {self.buffers.describe_overrun(written)}")

    def _check_stack(self, simulation: "Simulation") -> None:
        if len(lanes := np.flatnonzero(simulation.read("monitor_unmapped"))):
            for lane, (_, _, _, sp) in zip(lanes, self._traps(simulation, lanes), strict=True):
                if self._has_overflowed(sp):
                    raise SidelabError(f"{self.place}: {self.trap_cause(simulation, int(lane))}")

    def _has_overflowed(self, sp: int) -> bool:
        return not RAM_BASE + _LATE_STACK_BYTES <= sp <= RAM_BASE + self.ram_bytes

    def _traps(self, simulation: "Simulation", lanes: np.ndarray) -> list[list[int]]:
        """Each lane's mcause, mepc, ra and sp, as the handler stored them. All are 0 without a trap."""
        simulation.run(_HANDLER_CYCLES)
        record = (symbol_address(self.elf, "sidelab_trap") - RAM_BASE) // 4
        return simulation.read_memory(RAM, record, 4, lanes).tolist()

    def trap_cause(self, simulation: "Simulation", lane: int) -> str | None:
        ((cause, pc, ra, sp),) = self._traps(simulation, np.array([lane]))
        if not (cause or pc or ra or sp):
            return None
        if cause == _UNMAPPED and self._has_overflowed(sp):
            return (
                f"the stack overflowed{self._place('near', pc, ra)}. It has "
                f"{symbol_address(self.elf, '_stack_top') - RAM_BASE:,} bytes, which the code and data "
                f"leave of ram_kib = {self.ram_bytes >> 10}; raise ram_kib"
            )
        if pc == symbol_address(self.elf, "sidelab_abort"):
            return f"a failed assertion or abort(){self._place('at', pc, ra)}"
        if not RAM_BASE <= pc < RAM_BASE + self.ram_bytes:
            return f"a jump to {pc:#x}, outside the RAM{self._place('after the call at', pc, ra)}"
        what = _CAUSES.get(cause, f"the exception {cause}")
        return what + self._place("near" if cause == _UNMAPPED else "at", pc, ra)

    def _place(self, preposition: str, pc: int, ra: int) -> str:
        """In the user's code. For a function of the library, that is where it was called."""
        lines = SourceLines(self.elf)
        for function, file, line in map(lines.at, (pc, ra - 4)):
            if line and not is_of_runtime(file):
                return f", {preposition} {file}:{line} in {function}"
        return ""
