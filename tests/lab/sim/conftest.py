import pytest

from sidelab.lab.sim import kernel


@pytest.fixture(params=["host", "avx2", "portable"])
def any_processor(request, monkeypatch):
    """Each code generator that this processor can run."""
    has_avx2 = "+avx2" in kernel._processor()[1]
    if request.param != "host":
        features = "+avx2" if request.param == "avx2" and has_avx2 else ""
        monkeypatch.setattr(kernel, "_processor", lambda: ("generic", features))
