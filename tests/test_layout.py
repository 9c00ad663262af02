import ast

import pytest

from support.paths import ROOT

MAY_IMPORT = {
    "gateware": set(),
    "firmware": set(),
    "lab": set(),
    "analysis": set(),
    "targets": {"gateware", "firmware", "lab", "analysis"},
    "campaigns": {"gateware", "firmware", "lab", "analysis", "targets"},
}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_a_folder_imports_only_those_below_it(folder):
    paths = list((ROOT / folder).rglob("*.py"))
    assert paths
    for path in paths:
        ours = {name.split(".")[1] for name in imported(path) if name.startswith("sidelab.")}
        assert ours <= MAY_IMPORT[folder] | {folder}, path
