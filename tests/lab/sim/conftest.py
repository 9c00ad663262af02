import pytest

from sidelab.lab.sim import kernel
from sidelab.lab.sim.codegen.ir import Instructions
from support.avx512 import emulate_avx512

#: Where the processor has AVX-512, that needs no emulation and is quick.
_EMULATED = [pytest.mark.slow] if kernel.instructions() is Instructions.AVX2 else []


@pytest.fixture(params=[pytest.param("avx512", marks=_EMULATED), "avx2", "portable"])
def any_processor(request, monkeypatch):
    """Each code generator, on any processor with AVX2. Others have only their own."""
    own = kernel.instructions()
    if own in (Instructions[request.param.upper()], Instructions.PORTABLE):
        return
    if request.param == "avx512":
        emulate_avx512(monkeypatch)
    else:
        features = Instructions[request.param.upper()].value
        monkeypatch.setattr(kernel, "_processor", lambda: ("generic", features))
