"""The ChipWhisperer bench, with a model in place of the scope and the simulator in place of the board."""

import math
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from sidelab.lab.chipwhisperer import models, usb
from sidelab.lab.chipwhisperer.bench import ChipWhispererBench
from sidelab.lab.chipwhisperer.device import Device, Fitting
from sidelab.lab.chipwhisperer.drivers import driver_for
from sidelab.lab.chipwhisperer.package import chipwhisperer, connect_scope
from sidelab.lab.chipwhisperer.programming import Programmer
from sidelab.lab.chipwhisperer.rig import Rig
from sidelab.lab.chipwhisperer.scope import Scope
from sidelab.lab.chipwhisperer.virtual import husky, lite, nano
from sidelab.lab.chipwhisperer.virtual.board import Board, SimulatedBoard
from sidelab.lab.chipwhisperer.virtual.bus import ModelledBus, modelled_scope
from sidelab.lab.chipwhisperer.virtual.fpga_boards import BITSTREAM, mount
from sidelab.lab.chipwhisperer.virtual.microcontroller import Microcontroller
from sidelab.lab.chipwhisperer.virtual.scope import ModelledScope
from sidelab.lab.design import Execution
from sidelab.lab.errors import UsageError
from sidelab.lab.power.measurement import DEFAULT_NOISE_MA


@dataclass(frozen=True)
class VirtualBench(ChipWhispererBench):
    model: ClassVar[models.Model]
    usb_device: ClassVar[type[ModelledScope]]
    virtual = True
    # No operating system delays the modelled USB, and simulated time is dear.
    slack_s = 0.002
    batch_cycles = 5_000_000

    #: The standard deviation of each sample, in mA.
    noise: float = DEFAULT_NOISE_MA

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.bitstream is not None:
            raise UsageError("a virtual scope runs the design's netlist, and cannot run a `bitstream=`")
        if not 0 <= self.noise < math.inf:
            raise UsageError(f"the noise must be 0 mA or more, not {self.noise}")

    @property
    def caveat(self) -> str:
        chip = " The SoC stands in for the microcontroller, whose own code is not run."
        is_chip = any(device.fitting(self._board()).chip for device in self._devices)
        return (
            f"These results are simulated, through a model of the {self.model.title}.{chip * is_chip} "
            "Zero-delay toggle counts show neither glitches nor coupling, so a clean result does not prove "
            f"that silicon is clean. {self._retry_note()}"
        )

    def require_scope(self) -> None:
        chipwhisperer()

    def open_scope(self, device: Device | None) -> Scope:
        chipwhisperer()
        board = Board() if device is None else self._simulated_board(device)
        if device is not None and not (fitting := device.fitting(self._board())).chip:
            mount(board, fitting.board)
        with ExitStack() as stack:
            stack.enter_context(usb.plugged(ModelledBus(self.usb_device(board, self.noise))))
            scope = driver_for(connect_scope(None))
            scope.resources.push(stack.pop_all())
        return scope

    def _simulated_board(self, device: Device) -> Any:
        if chip := device.fitting(self._board()).chip:
            program = device.stand_in()
            version, baud = self.simpleserial or program.link.version, self.baud or program.link.baud
            return Microcontroller(chip, program, version or "2.1", baud)
        return SimulatedBoard(device.simulated(self.board or "sim"))

    def _board(self) -> str | None:
        return self.board or "sim"

    def _programmer(self, scope: Scope, board: str) -> Programmer:
        return (
            _SimulatorProgrammer(scope.handle, board) if board == "sim" else super()._programmer(scope, board)
        )

    def _bitstream(self, device: Device, fitting: Fitting, clock_hz: float) -> bytes:
        return super()._bitstream(device, fitting, clock_hz) if fitting.chip else BITSTREAM

    def before(self, rig: Rig, execution: Execution) -> None:
        scope = modelled_scope()
        scope.noise_ma, scope.rng = self.noise, np.random.default_rng(execution.noise_seed)


class _SimulatorProgrammer(Programmer):
    """For the board `sim`, which has no port to be programmed through."""

    def program(self, bitstream: bytes) -> None:
        scope = modelled_scope()
        scope.run_board()
        scope.board.configure()


class VirtualHusky(VirtualBench):
    name, model, usb_device = "virtual-husky", models.HUSKY, husky.Husky


class VirtualHuskyPlus(VirtualBench):
    name, model, usb_device = "virtual-husky-plus", models.HUSKY_PLUS, husky.HuskyPlus


class VirtualPro(VirtualBench):
    name, model, usb_device = "virtual-pro", models.PRO, lite.Pro


class VirtualLite(VirtualBench):
    name, model, usb_device = "virtual-lite", models.LITE, lite.Lite


class VirtualNano(VirtualBench):
    name, model, usb_device = "virtual-nano", models.NANO, nano.Nano
