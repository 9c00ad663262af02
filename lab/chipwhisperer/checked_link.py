"""The SoC's protocol with the checksums that redundant firmware takes and gives."""

from dataclasses import replace

import numpy as np

from sidelab.lab.checksums import MARKER, REPLY_WORDS, checksums
from sidelab.lab.chipwhisperer.links import SocLink
from sidelab.lab.design import Execution, Status


def _request_sum(execution: Execution) -> np.ndarray:
    return checksums(execution.operation, np.frombuffer(execution.entropy + execution.inputs, "<u4"))


class CheckedLink(SocLink):
    def load(self, execution: Execution) -> None:
        super().load(execution)
        # Apart from the inputs, of which those that have not changed are not sent again.
        trailer = np.array([MARKER, _request_sum(execution)], "<u4").tobytes()
        self._ask("l", len(execution.inputs).to_bytes(3, "little") + trailer)

    def finish(self, execution: Execution, wait_s: float) -> tuple[Status, bytes]:
        size = execution.output_bytes
        status, reply = super().finish(replace(execution, output_bytes=size + 4 * REPLY_WORDS), wait_s)
        if status is Status.OK:
            words = np.frombuffer(reply, "<u4")
            if checksums(_request_sum(execution), words[:-1]) != words[-1]:
                return Status.ALARM, b""
        elif status is Status.ALARM:
            # It may be the inputs that are damaged.
            self._held = b""
        return status, reply[:size]
