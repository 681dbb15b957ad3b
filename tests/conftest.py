import functools
import os
import secrets
import signal
import socket
import sys
from contextlib import closing
from pathlib import Path

import pytest
import redis

from fleet.egg import sources
from fleet.local import servers as local_servers
from fleet.local.servers import free_port
from tests.support.index import Index, use_only
from tests.support.rig import Rig
from tests.support.servers import Servers, clear_shared_host
from tests.support.site import Site
from tests.support.web import WebServer

# With it set, each of several hundred workers and commands would compile fleet anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
STARTUP = str(Path(__file__).parent / "support" / "startup")
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (STARTUP, os.environ.get("PYTHONPATH"))))
# Nearly every test deploys the same modules.
sources.paths_in = functools.cache(sources.paths_in)
# Or one process of pytest could take a port that another is about to use, or counts on being dead.
if worker := os.environ.get("PYTEST_XDIST_WORKER"):
    local_servers.PORTS = local_servers.PORTS[int(worker.removeprefix("gw")) % 16 :: 16]
# No test may ask a cloud's metadata address for a role, nor use this machine's own keys.
for name in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[name]
os.environ["AWS_METADATA_ENDPOINT"] = "http://127.0.0.1:1"
# A background job ignores Ctrl-C, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def shared_redis(tmp_path_factory):
    with closing(Servers(tmp_path_factory.mktemp("redis"))) as servers:
        yield servers.redis()


@pytest.fixture(scope="session")
def shared_hosts(tmp_path_factory):
    with closing(Servers(tmp_path_factory.mktemp("hosts"))) as servers:
        yield servers.shared_hosts("a", "b")


@pytest.fixture(scope="session")
def shared(shared_hosts, shared_redis):
    """A Redis and hosts a and b, for the tests that do them no harm."""
    return shared_redis, shared_hosts


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    from tests.support.s3 import S3

    with closing(S3(tmp_path_factory.mktemp("s3"))) as s3:
        s3.make_bucket()
        yield s3


@pytest.fixture
def redis_client(shared_redis):
    """A client of the shared Redis, which is emptied after the test."""
    with redis.Redis(port=shared_redis.port, protocol=2) as client:
        yield client
        client.flushall()


@pytest.fixture(scope="module")
def redis_port():
    """The same for each test's Redis. It is part of an upload, which the hosts can then keep."""
    return free_port()


@pytest.fixture
def servers(tmp_path):
    """Starts servers of the test's own."""
    own = Servers(tmp_path / "servers")
    yield own
    own.stop()


@pytest.fixture
def oldest_python():
    """Python 3.10, with Scrapy 2.11 and Scrapyd 1.4.3."""
    root = Path(__file__).parents[1]
    if not (root / ".venv-wheels").is_dir():
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up("The wheels are missing: run scripts/install-wheels")
    return root / ".venv-hosts-oldest/bin/python"


@pytest.fixture
def rig(shared, redis_client, tmp_path):
    """The lab project, under a name that no host has seen."""
    redis_server, hosts = shared
    name = f"lab{secrets.token_hex(3)}"
    rig = Rig(tmp_path, name, redis_server, hosts)
    yield rig
    rig.end_commands()
    for host in hosts:
        clear_shared_host(host, name)


@pytest.fixture
def lab(rig):
    """The lab project, deployed. Hosts keep it between tests, so that is nearly free."""
    rig.name = rig.config["project"]["name"] = "lab"
    rig.run("deploy")
    return rig


@pytest.fixture
def plain(shared, rig, tmp_path):
    """The project that knows nothing of Redis, deployed."""
    plain = Rig(tmp_path / "plain", "plain", *shared, project="plain")
    plain.run("deploy")
    yield plain
    plain.end_commands()


@pytest.fixture
def kinds(shared, rig, tmp_path, monkeypatch):
    kinds = Rig(tmp_path / "kinds", "kinds", *shared, project="kinds")
    kinds.run("deploy")
    monkeypatch.chdir(kinds.folder)
    return kinds


@pytest.fixture
def kept(shared, rig, tmp_path, site):
    """The project whose downloads take every way, deployed."""
    kept = Rig(tmp_path / "kept", "kept", *shared, project="kept")
    kept.config["spiders"]["*"] = {"args": {"site": site.url}}
    kept.run("deploy")
    yield kept
    kept.end_commands()


@pytest.fixture
def site():
    with closing(Site()) as site:
        yield site


@pytest.fixture
def web():
    """Starts stand-in web servers, for what a real Scrapyd can't be made to do."""
    started = []

    def start(respond, tls=None):
        started.append(WebServer(respond, tls))
        return started[-1]

    yield start
    for server in started:
        server.close()


@pytest.fixture
def dns(monkeypatch):
    """The addresses of the names in .test, for this process. No such name is really looked up."""
    addresses, look_up = {}, socket.getaddrinfo

    def getaddrinfo(name, *args, **options):
        if not str(name).endswith(".test"):
            return look_up(name, *args, **options)
        if not addresses.get(name):
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [answer for each in addresses[name] for answer in look_up(each, *args, **options)]

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    return addresses


@pytest.fixture
def index(tmp_path_factory, monkeypatch):
    """The only package index that fleet knows of."""
    home = tmp_path_factory.mktemp("index")
    served = Index(home / "packages")
    use_only(served, monkeypatch, home)
    yield served
    served.close()
