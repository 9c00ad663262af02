import pytest

from sidelab.campaigns.core.report import Plot


@pytest.fixture
def plots():
    """Drawing takes longer than the statistics, so only tests that ask for this do it."""


@pytest.fixture(autouse=True)
def scratch_folder(request, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    if "plots" not in request.fixturenames:
        monkeypatch.setattr(Plot, "png", lambda plot: b"")
