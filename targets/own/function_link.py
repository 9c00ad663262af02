"""Takes a user's function its shares on a board, and joins those that come back."""

from dataclasses import replace

import numpy as np

from sidelab.lab.batches import Executions
from sidelab.lab.chipwhisperer.links import SocLink
from sidelab.lab.design import Execution, Status
from sidelab.targets.own.buffers import Buffers, join_outputs, split_inputs


class FunctionLink(SocLink):
    def __init__(self, identifier: str, cycles_a_bit: float, buffers: Buffers) -> None:
        super().__init__(identifier, cycles_a_bit)
        self._signature, self._layout = buffers.signature, buffers.layout

    def load(self, execution: Execution) -> None:
        contents = split_inputs(self._signature, Executions.of([execution]))
        slots = self._layout.inputs.values()
        # A function may have changed its inputs.
        if {slot.start for slot in slots} & {slot.start for slot in self._layout.outputs.values()}:
            self._held = b""
        inputs = b"".join(contents[slot.name].tobytes().ljust(slot.padded_size, b"\0") for slot in slots)
        super().load(replace(execution, inputs=inputs))

    def finish(self, execution: Execution, wait_s: float) -> tuple[Status, bytes]:
        slots = [self._layout.outputs[name] for name in self._signature.read]
        size = sum(slot.padded_size for slot in slots)
        status, packed = super().finish(replace(execution, output_bytes=size), wait_s)
        if status is Status.OK:
            row = np.frombuffer(packed, np.uint8)[None]
            contents = {s.name: row[:, s.packed - self._layout.input_bytes :][:, : s.size] for s in slots}
            status, packed = join_outputs(self._signature, contents, np.array([status.encode()]))[0]
        return status, packed[: execution.output_bytes] if status is Status.OK else b""
