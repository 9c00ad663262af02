import os
import random
import zlib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import settings

from sidelab.campaigns.core import experiment

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    """A campaign that is given no seed gets one that follows from the test's name."""
    assert hasattr(experiment, "secrets"), "fresh seeds are no longer drawn here"
    experiment.secrets = SimpleNamespace(randbits=random.Random(item.nodeid).getrandbits)


@pytest.fixture
def rng(request):
    """A generator seeded by the test's name."""
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


@pytest.fixture(scope="session")
def shared_data():
    """Published traces and vectors, kept beside the checkout because of their licences."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip(f"no reference data in {folder}")
    return folder


@pytest.fixture(scope="module")
def without_plots():
    """Spares the disk the plotting library, in each report of the small campaigns that are repeated here."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sidelab.campaigns.core.embedding.library", lambda: "")
        yield


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("CI") and reporter and reporter.stats.get("skipped"):
        reporter.write_line("\nA skipped test fails CI.")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
