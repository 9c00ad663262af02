"""Two processors that others wrote, as bare cores that run a short program."""

import json
from pathlib import Path

import pytest
import pythondata_cpu_ibex
import pythondata_cpu_picorv32

from sidelab.campaigns.faults import faults
from sidelab.campaigns.run import run
from sidelab.campaigns.tvla import tvla
from sidelab.lab.bench import open_bench
from sidelab.targets.registry import load_target
from support.own_designs import assert_agrees_with_verilator

RTL = Path(__file__).with_name("rtl")
IBEX = Path(pythondata_cpu_ibex.data_location)
PRIMITIVES = IBEX / "vendor/lowrisc_ip/ip"
IBEX_MODULES = (
    "pkg alu compressed_decoder controller counter csr cs_registers decoder ex_block id_stage if_stage "
    "load_store_unit prefetch_buffer fetch_fifo register_file_ff wb_stage core top"
)
FILES = {
    "picorv32": [Path(pythondata_cpu_picorv32.data_location) / "picorv32.v", RTL / "picorv32_system.v"],
    "ibex": [
        *(PRIMITIVES / f"prim/rtl/prim_{name}_pkg.sv" for name in ("ram_1p", "secded")),
        *(PRIMITIVES / f"prim_generic/rtl/prim_generic_{name}.sv" for name in ("buf", "clock_gating")),
        *(IBEX / f"rtl/ibex_{name}.sv" for name in IBEX_MODULES.split()),
        RTL / "ibex_system.sv",
    ],
}
INCLUDE = [PRIMITIVES / "prim/rtl", IBEX / "vendor/lowrisc_ip/dv/sv/dv_utils"]


@pytest.fixture(scope="module", params=FILES)
def processor(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("processor") / f"{request.param}.toml"
    path.write_text(f"""
        [core]
        files = {json.dumps([*FILES[request.param], RTL / "program.v"], default=str)}
        include = {json.dumps(INCLUDE, default=str)}
        top = "{request.param}_system"
        clock = "clk"
        reset = "!rst_n"
        start = "run"
        hold_start = true
        done = "done"

        [ports]
        secret = "secret"
        known = "public"
        result = "output"
    """)
    return load_target(path)


def program(secret, known):
    for _ in range(3):
        known = known + secret & 0xFFFFFFFF
        known ^= known >> 5
    return known


def test_it_runs_its_program(processor):
    for answer in run(processor, 20, seed=1).results:
        assert answer.outputs == {"result": program(**answer.inputs)}


@pytest.mark.parametrize(
    "processor", ["picorv32", pytest.param("ibex", marks=pytest.mark.slow)], indirect=True
)
def test_it_agrees_with_verilator_in_every_cycle(processor):
    assert assert_agrees_with_verilator(processor, run(processor).results[0].cycles + 5) > 30


def test_it_goes_through_faults(processor, tmp_path):
    result = faults(processor, 2000, seed=1, jobs=1, folder=tmp_path / "run").values()
    assert result["bits"] > 500 and min(result["counts"][name] for name in ("SDC", "H", "LAT", "uAM")) > 0


def test_it_goes_through_tvla(processor, tmp_path):
    options = {"bench": open_bench(noise=0.01), "seed": 1, "jobs": 1}
    result = tvla(processor, 1024, inputs=[{"secret": "0"}], folder=tmp_path / "run", **options)
    assert result.leaks and not result.outcome_leaks
