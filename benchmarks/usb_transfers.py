"""USB transfers and waiting for each trace, beside NewAE's `capture_trace` loop on the same modelled scope.

python benchmarks/usb_transfers.py [MICROSECONDS_A_TRANSFER], with the extra installed.
Waiting is modelled time, less what no host can save: the operation, and the bytes on the serial line.
"""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from sidelab.campaigns.capture import plan_capture
from sidelab.lab.chipwhisperer import usb
from sidelab.lab.chipwhisperer.bench import disconnect
from sidelab.lab.chipwhisperer.package import chipwhisperer
from sidelab.lab.chipwhisperer.virtual.bus import ModelledBus
from support.hardware import AesBoard, AesHusky, AesLite, AesNano, AesPro, write_target

TRACES = 128
#: Of each protocol: its baud rate, and the bytes of a request, its reply and the acknowledgement.
LINES = {"simpleserial-1.1": (38_400, 34 + 34 + 4), "simpleserial-2.1": (230_400, 22 + 21 + 6)}


def measured(run: Callable[[], object], protocol: str, cycles: int) -> tuple[float, float]:
    """Transfers, and seconds of waiting, for each trace."""
    bus, (baud, size) = usb.plugged_bus(), LINES[protocol]
    transfers, start = bus.transfers, bus.monotonic()
    run()
    unavoidable = 10 * size / baud + cycles / bus.scope.clock_hz
    return (bus.transfers - transfers) / TRACES, (bus.monotonic() - start) / TRACES - unavoidable


def ours(kind: type, protocol: str, cycles: int) -> tuple[float, float]:
    lasting = type(kind.__name__, (kind,), {"duration": staticmethod(lambda plaintext: cycles)})
    bench = lasting(samples=cycles, clock=7.5e6 if kind is AesNano else None)
    with tempfile.TemporaryDirectory() as folder:
        target = write_target(Path(folder), protocol, f"baud = {LINES[protocol][0]}")
        experiment = plan_capture(target, {"bench": bench, "seed": 1})
    executions = list(map(experiment.execution, range(TRACES)))
    try:
        design = experiment.target.design
        # As in the other loop, the gain and the key are set beforehand.
        experiment.bench.capture(design, executions[:1], 400_000)
        return measured(lambda: experiment.bench.capture(design, executions, 400_000), protocol, cycles)
    finally:
        disconnect()


def theirs(kind: type, protocol: str, cycles: int) -> tuple[float, float]:
    package, rng = chipwhisperer(), np.random.default_rng(1)
    with usb.plugged(ModelledBus(kind.usb_device(AesBoard(protocol, lambda plaintext: cycles)))):
        scope = package.scope()
        scope.default_setup(*[] if kind is AesNano else [False])
        if kind is AesHusky:
            scope.clock.adc_mul = 1
        elif kind is not AesNano:
            scope.clock.adc_src = "clkgen_x1"
        scope.adc.samples = cycles
        targets = package.targets
        target = package.target(scope, targets.SimpleSerial2 if "2.1" in protocol else targets.SimpleSerial)
        target.baud, key = LINES[protocol][0], bytearray(rng.bytes(16))
        target.set_key(key)

        def loop() -> None:
            for _ in range(TRACES):
                assert len(package.capture_trace(scope, target, bytearray(rng.bytes(16)), key).textout) == 16

        return measured(loop, protocol, cycles)


def main() -> None:
    print("| Scope | SimpleSerial | Cycles | Transfers: ours, NewAE's | Waiting in ms: ours, NewAE's |")
    print("|---|---|---|---|---|")
    for kind in (AesNano, AesLite, AesPro, AesHusky):
        if len(sys.argv) > 1:
            kind.usb_device.transfer_s = float(sys.argv[1]) / 1e6
        for protocol in LINES:
            for cycles in (300, 5000):
                (transfers, waiting), (their_transfers, their_waiting) = (
                    way(kind, protocol, cycles) for way in (ours, theirs)
                )
                print(
                    f"| {kind.model.title.split()[1]} | {protocol[-3:]} | {cycles:,} | {transfers:.1f}, "
                    f"{their_transfers:.1f} | {1e3 * waiting:.2f}, {1e3 * their_waiting:.2f} |"
                )


if __name__ == "__main__":
    main()
