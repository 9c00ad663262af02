"""Users' designs for tests: the examples, small cores from text, and a comparison with Verilator."""

from dataclasses import replace

import numpy as np

from sidelab.campaigns.core.experiment import Experiment
from sidelab.lab.sim.loaded import loaded
from sidelab.targets.own.port_driver import GO, OPERANDS
from sidelab.targets.own.rtl import DEVICE
from support.oracle import Oracle
from support.paths import EXAMPLES

AES = str(EXAMPLES / "aes/aes.toml")
MASKED = str(EXAMPLES / "gadgets/masked.toml")
UNMASKED = str(EXAMPLES / "gadgets/unmasked.toml")
BRANCH = str(EXAMPLES / "branch/power.toml")


def small_core(folder, body, suffix=".v", modules="", core="cycles = 4"):
    """A target with the secret `d`, the public `e` and the output `y`, whose `body` starts on line 2."""
    ports = "input wire clk, input wire rst, input wire [7:0] d, input wire [7:0] e, output wire [7:0] y"
    (folder / f"small{suffix}").write_text(f"module small_core({ports});\n{body}\nendmodule\n{modules}")
    (folder / "small.toml").write_text(
        f'[core]\nfiles = ["small{suffix}"]\ntop = "small_core"\nclock = "clk"\nreset = "rst"\n{core}\n'
        '[ports]\nd = "secret"\ne = "public"\ny = "output"\n'
    )
    return str(folder / "small.toml")


def assert_agrees_with_verilator(target, cycles, lanes=(0, 77), unlike=()):
    """Compares every output in every cycle, and each register that Verilator has under the same name.

    Returns how many registers those were.
    """
    experiment = Experiment.plan(target, {"seed": 1})
    design = experiment.target.design
    circuit, simulation = design.circuit, loaded(design).booted(128)
    executions = experiment.executions(range(128))
    design.driver.start(simulation, executions)
    # Verilator compiles whatever ends in .v or .sv, so included files are put in place here.
    (top,) = circuit.sources
    files = {f"{name}.inc": text for name, text in circuit.files.items()}
    for name, text in files.items():
        for included in circuit.files:
            text = text.replace(f'"{included}"', f'"{included}.inc"')
        files[name] = text
    files[top] = "`define SYNTHESIS\n" + files.pop(f"{top}.inc")
    oracles = {lane: Oracle(replace(circuit, files=files)) for lane in lanes}
    for lane, oracle in oracles.items():
        if circuit.reset:
            oracle.reset()
        for _ in range(design.driver.idle_cycles):
            oracle.settle()
            oracle.edge()
        oracle.drive(GO, 1)
        oracle.drive(OPERANDS, int.from_bytes(design.driver.operands(executions)[lane].tobytes(), "little"))
    registers = {
        name: planes
        for name, planes in simulation.layout.registers.items()
        if name not in unlike and _has(oracle, name)
    }
    for cycle in range(cycles):
        simulation.run(1)
        for lane, oracle in oracles.items():
            bit, word = divmod(lane, simulation.layout.plane_words)
            levels = (simulation.planes[:, word] >> bit & 1).astype(np.uint8)
            oracle.settle()
            for name, planes in simulation.layout.wires.items():
                assert _number(levels[planes]) == oracle.read(name), f"{name}, lane {lane}, cycle {cycle}"
            oracle.edge()
            for name, planes in registers.items():
                differing = _number(levels[planes]) ^ oracle.read(f"{DEVICE}.{name}")
                assert not differing & _number(np.array(planes) >= 0), f"{name}, lane {lane}, cycle {cycle}"
    return len(registers)


def _has(oracle, register):
    try:
        oracle.read(f"{DEVICE}.{register}")
    except AssertionError:
        return False
    return True


def _number(bits):
    return int.from_bytes(np.packbits(bits, bitorder="little").tobytes(), "little")
