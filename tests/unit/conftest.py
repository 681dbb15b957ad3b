from types import SimpleNamespace

import pytest

from fleet.local.servers import free_port
from tests.support.rig import Rig


def refused(name):
    @pytest.fixture(name=name, scope="session")
    def fixture():
        pytest.fail(
            "A unit test gets no Redis and no Scrapyd. Use `offline`, or move the test to "
            "tests/store or tests/commands.",
            pytrace=False,
        )

    return fixture


# Every fixture that gives a Redis or a Scrapyd is built on one of these.
_redis, _hosts, _own = map(refused, ("shared_redis", "shared_hosts", "servers"))


@pytest.fixture
def offline(tmp_path):
    """The lab project and an inventory, with nothing listening on its ports."""
    redis_server, host = (SimpleNamespace(name=name, port=free_port()) for name in ("redis", "a"))
    return Rig(tmp_path, "lab", redis_server, [host])
