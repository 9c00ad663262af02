import pytest


@pytest.fixture
def plots():
    """Only the reports of tests that ask for this hold the plotting library, which takes 2 MB."""


@pytest.fixture(autouse=True)
def scratch_folder(request, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    if "plots" not in request.fixturenames:
        monkeypatch.setattr("sidelab.campaigns.core.embedding.library", lambda: "")
