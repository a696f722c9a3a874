"""Most of these tests start real engines. `scripts/test-runners` names the engines, and shuts the network off first."""

import os

import pytest
from support.engines import ENGINES, started


def _wanted(name):
    if name not in os.environ.get("TOKENMILL_RUNNERS", "").split() or "TOKENMILL_ISOLATED" not in os.environ:
        pytest.skip("scripts/test-runners runs this")
    return name


@pytest.fixture(params=ENGINES)
def engine_name(request):
    """For a test in which tokenmill starts the engine itself."""
    return _wanted(request.param)


@pytest.fixture(scope="session", params=ENGINES)
def engine(request, tmp_path_factory):
    with started(_wanted(request.param), tmp_path_factory.mktemp(request.param)) as running:
        yield running
