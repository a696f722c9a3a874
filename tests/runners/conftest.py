"""These tests start real engines. `scripts/test-runners` names the engines, and shuts the network off first."""

import os

import pytest
from support.engines import ENGINES, started


@pytest.fixture(scope="session", params=ENGINES)
def engine(request, tmp_path_factory):
    if request.param not in os.environ.get("TOKENMILL_RUNNERS", "").split() or "TOKENMILL_ISOLATED" not in os.environ:
        pytest.skip("scripts/test-runners runs this")
    with started(request.param, tmp_path_factory.mktemp(request.param)) as running:
        yield running
