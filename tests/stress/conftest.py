import pytest

from sidelab.campaigns.report import Plot


@pytest.fixture(scope="module")
def without_plots():
    """Drawing takes longer than the small campaigns that are repeated here."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Plot, "png", lambda plot: b"")
        yield
