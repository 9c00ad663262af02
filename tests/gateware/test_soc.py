import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms

from sidelab.campaigns.core.experiment import Experiment
from sidelab.campaigns.run import run
from sidelab.lab.design import Status
from sidelab.lab.sim.loaded import loaded
from sidelab.targets.registry import load_target
from support.oracle import Oracle, assert_same_cycles, assert_same_memories
from support.software import SoftwareTarget
from support.verilated import with_inline_images

SLOW = pytest.mark.slow


def check_soc_against_verilator(target, inputs, cycles):
    """From reset through the boot, then two lanes with their own inputs."""
    design, model = target.design, loaded(target.design)
    simulation = model.from_reset(model.simulation(128).kernel)
    oracles = {lane: Oracle(design.circuit, with_inline_images(design.circuit.files)) for lane in (0, 101)}

    def copy_ram():
        for lane, oracle in oracles.items():
            for address, word in enumerate(simulation.memories["ram"][0, :, lane]):
                oracle.write("ram", word, address)

    for oracle in oracles.values():
        oracle.reset()
    copy_ram()
    assert_same_cycles(simulation, oracles, 1, lambda cycle: {"uart_rx": [1] * 128})
    while not simulation.read("control_done")[0]:
        assert_same_cycles(simulation, {0: oracles[0]}, 50)
        for _ in range(50):
            oracles[101].settle()
            oracles[101].edge()

    experiment = Experiment.plan(target, {"seed": 5, "inputs": inputs})
    design.driver.start(simulation, [experiment.execution(i, experiment.values(i)) for i in range(128)])
    copy_ram()
    for oracle in oracles.values():
        oracle.write("control_done", 0)
        oracle.write("control_request", 1)
    assert_same_cycles(simulation, oracles, cycles)
    assert_same_memories(simulation, oracles)
    return simulation


@pytest.mark.parametrize("cpu", ["standard", pytest.param("minimal", marks=SLOW)])
def test_software_agrees_with_verilator_in_every_cycle(cpu):
    inputs = [{"exponent": exponent} for exponent in range(1, 8)]
    simulation = check_soc_against_verilator(
        SoftwareTarget({"cpu": cpu}), inputs, 600 if cpu == "standard" else 18_000
    )
    assert simulation.read("control_done").all()


def test_the_ecc_soc_agrees_with_verilator_in_every_cycle():
    simulation = check_soc_against_verilator(load_target("ecc"), [{"k": k} for k in range(2, 9)], 4000)
    assert simulation.read("control_trigger").all()


@pytest.mark.parametrize("cpu", ["standard", *(pytest.param(cpu, marks=SLOW) for cpu in ("minimal", "lite"))])
def test_every_lane_computes_its_own_result(cpu):
    target = SoftwareTarget({"cpu": cpu})
    results = run(target, 200, seed=1, jobs=1).results
    assert [answer.outputs for answer in results] == [target.operation().reference(a.inputs) for a in results]
    assert len({answer.cycles for answer in results}) > 10


def test_each_way_of_ending_has_its_status_and_only_success_releases_output():
    results = run(SoftwareTarget(), operation="misbehave", inputs=[{"how": how} for how in range(5)]).results
    assert [answer.status for answer in results] == [
        Status.OK,
        Status.TRAP,
        Status.TRAP,
        Status.HANG,
        Status.ALARM,
    ]
    assert [answer.outputs for answer in results] == [{"data": 7}, {}, {}, {}, {}]
    assert run(SoftwareTarget(), inputs=[{"base": 0}]).results[0].status is Status.REJECTED


class ChaCha20Target(SoftwareTarget):
    def base_recipe(self):
        return super().base_recipe().adding(RANDOM_DOUBLE_ROUNDS=10)


def test_the_generator_is_chacha_and_can_be_switched_off():
    result = run(ChaCha20Target(), 2, operation="random", seed=3)
    for index, answer in enumerate(result.results):
        key = result.experiment.execution(index, {}).entropy
        stream = Cipher(algorithms.ChaCha20(key, bytes(16)), None).encryptor().update(bytes(80))
        assert answer.outputs["words"] == int.from_bytes(stream, "little")
    off = run(ChaCha20Target(), operation="random", generator=False).results[0]
    assert (off.outputs["words"], off.cycles) == (0, answer.cycles)


def test_the_lfsr_follows_its_polynomial():
    for answer in run(SoftwareTarget(), 3, operation="random", seed=4).results:
        bits = np.array([answer.outputs["lfsr"] >> place & 1 for place in range(64)])
        assert bits.any()
        assert (bits[32:] == bits[:32] ^ bits[10:42] ^ bits[30:62] ^ bits[31:63]).all()
