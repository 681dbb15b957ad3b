import time
from types import SimpleNamespace

import pytest

from fleet.local.servers import free_port
from fleet.store.client import scripts
from tests.support.rig import Rig


@pytest.fixture(scope="session")
def shared_hosts():
    pytest.fail("A store test gets no Scrapyd. Move the test to tests/commands.", pytrace=False)


@pytest.fixture
def clock(monkeypatch):
    """The scripts' clock, which stands still until the test moves `now`."""

    def included(name):
        return f"local now = {round(clock.now * 1000)}" if name == "clock" else as_usual(name)

    clock, as_usual = SimpleNamespace(now=int(time.time())), scripts._included
    monkeypatch.setattr(scripts, "_included", included)
    monkeypatch.setattr(scripts, "_load", scripts._load.__wrapped__)
    return clock


@pytest.fixture
def rig(redis_client, shared_redis, tmp_path):
    """The lab project and an empty Redis. An inventory needs a host, so it has one that is down."""
    rig = Rig(tmp_path, "lab", shared_redis, [SimpleNamespace(name="a", port=free_port())])
    yield rig
    rig.end_commands()
