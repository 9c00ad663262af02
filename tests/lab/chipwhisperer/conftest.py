import pytest

from sidelab.lab.bench import BENCHES
from sidelab.lab.chipwhisperer.bench import disconnect


@pytest.fixture(autouse=True)
def own_bench(monkeypatch, tmp_path):
    """Each test has a scope of its own, and runs that it starts can be resumed."""
    monkeypatch.chdir(tmp_path)
    for scope in ("Husky", "Pro", "Lite", "Nano"):
        monkeypatch.setitem(BENCHES, f"virtual-aes-{scope.lower()}", f"support.hardware:Aes{scope}")
    yield
    disconnect()
