"""The architecture: what may import what. Only imports for the type checker do not count."""

import ast
from functools import cache
from graphlib import TopologicalSorter

import pytest

from support.paths import ROOT

FOLDERS = {
    "gateware": "",
    "firmware": "",
    "lab": "",
    "analysis": "",
    "targets": "gateware firmware lab analysis",
    "campaigns": "gateware firmware lab analysis targets",
}
#: The root package's private modules. They import no folder, and all may import them.
SHARED = {"campaigns.api._cache", "campaigns.api._jit"}

#: In each folder, the parts that all its others may import.
FOUNDATIONS = {
    "lab": "errors progress support design bench batches checksums",
    "targets": (
        "fields ranged_fields target headers contrasts special_values attacks predictions simple_attacks "
        "fault_attacks redundancy sharing"
    ),
    "campaigns": "core sources traces",
}
#: What else a part may import from its own folder. One that is not listed may import nothing else.
PARTS = {
    "lab": {
        # From Verilog to a running simulation, which knows neither power nor faults.
        "netlist": "verilog",
        "sim": "netlist",
        # What is done with a simulation.
        "power": "netlist sim",
        "faults": "netlist sim",
        "timing": "verilog netlist sim power",
        "inspect": "netlist sim faults timing",
        "probing": "netlist sim inspect",
        "chipwhisperer": "sim power timing",
        # Storage knows no simulator.
        "traces": "runs",
        "formats": "traces",
    },
    "targets": {
        # The built-in designs.
        "protections": "cpu",
        "aes": "soc",
        "cpu": "soc",
        "ecc": "soc protections",
        "hecc": "ecc",
        "lattice": "soc protections",
        "homomorphic": "soc protections lattice",
        # Boards, and users' designs.
        "boards": "soc",
        "own": "soc",
        "programmed": "boards own ecc",
        "bitstream": "boards own programmed",
        "microcontroller": "boards own programmed soc registry",
        "registry": "own",
    },
    "campaigns": {
        # A campaign resumes those that are nested in it.
        "core": "resume",
        # Campaigns that build on others.
        "export": "capture faults info",
        "import_": "info",
        "tvla": "locate",
        "snr": "cpa tvla",
        "template": "cpa snr",
        "noise": "instructions spa",
        "compare": "build capture cpa faults locate spa tvla",
        "info": "catalogue",
        "view": "export",
        "doctor": "doctor_timing",
        # The command line knows only the root package.
        "cli": "api",
    },
}
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for folder in FOLDERS
    for path in (ROOT / folder).rglob("*.py")
}


def imported_names(node):
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        assert not node.level, "imports are absolute"
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    is_for_types = isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING")
    for child in node.orelse if is_for_types else ast.iter_child_nodes(node):
        yield from imported_names(child)


def module_of(name):
    """The module that has `sidelab.NAME`."""
    name = name if name.partition(".")[0] in FOLDERS else f"campaigns.api.{name}"
    while name not in MODULES:
        name = name.rpartition(".")[0]
    return name


@cache
def imports(module):
    names = (name.partition(".") for name in imported_names(ast.parse(MODULES[module].read_bytes())))
    return {module_of(name) for package, _, name in names if package == "sidelab"} - {module}


def all_imports(folder):
    """Both sides of each, as (folder, part, ...). Those of the shared modules are left out."""
    modules = [module for module in MODULES if module.partition(".")[0] == folder]
    assert modules
    return [(module.split("."), other.split(".")) for module in modules for other in imports(module) - SHARED]


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_folder_imports_only_those_below_it(folder):
    allowed = {folder, *FOLDERS[folder].split()}
    assert not [(module, other) for module, other in all_imports(folder) if other[0] not in allowed]


@pytest.mark.parametrize("folder", PARTS)
def test_a_part_imports_only_what_the_table_allows(folder):
    used = {
        (module[1], other[1]) for module, other in all_imports(folder) if other[0] == folder and other[1:]
    }
    open_to_all = FOUNDATIONS[folder].split()
    assert not {
        (part, other)
        for part, other in used
        if other not in (part, *open_to_all, *PARTS[folder].get(part, "").split())
    }


def test_the_shared_modules_import_no_folder():
    assert all(imports(module) <= SHARED for module in SHARED)


def test_no_modules_import_each_other():
    TopologicalSorter({module: imports(module) for module in MODULES}).prepare()


def test_imports_in_functions_count_and_those_for_types_do_not():
    source = "if TYPE_CHECKING:\n import a\nelse:\n import b\ndef f():\n from c import d"
    assert list(imported_names(ast.parse(source))) == ["b", "c.d"]
