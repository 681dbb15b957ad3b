"""Hosts that lack redis-py and Scrapy-Redis, or whose copies are of no use."""

import json
import subprocess
import venv
from importlib import metadata
from pathlib import Path

import pytest

from fleet.egg import archive, with_deployment
from fleet.egg.archive import BUNDLED, bundled_packages
from tests.support.egg_projects import build, write

# Loads the egg as Scrapyd does, and prints which modules came from it.
LOAD = """
import json, sys
sys.path.insert(0, sys.argv[1])
import _fleet_entry
print(json.dumps([name for name in sys.argv[2:] if "bundled" in sys.modules[name].__file__]))
"""


@pytest.fixture(scope="module")
def bare_python(tmp_path_factory):
    """A Python with all of this one's packages but the bundled ones."""
    folder = tmp_path_factory.mktemp("bare")
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/*/site-packages")
    for entry in Path(metadata.distribution("scrapyd").locate_file("")).iterdir():
        if entry.name.partition("-")[0].removesuffix(".py") not in BUNDLED:
            (site / entry.name).symlink_to(entry)
    python = folder / "bin/python"
    assert subprocess.run([python, "-c", "import redis"], capture_output=True).returncode
    return python


def load(python, folder):
    egg = folder / "eggs/1.egg"
    data = build(folder / "project", {"shop/settings.py": ""}).data
    deployment = {"project": "shop", "redis_url": "redis://127.0.0.1:1", "secrets": {}}
    deployment["release"] = "1700000000-0123456789"
    write(folder, {"eggs/1.egg": with_deployment(data, deployment)})
    command = [python, "-B", "-c", LOAD, egg, *BUNDLED]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


@pytest.mark.slow
def test_a_host_with_only_scrapyd_crawls(rig, servers, site, bare_python):
    site.grow(5)
    rig.keep_hosts()
    rig.add_host(servers.host("bare", python=bare_python))
    rig.run("deploy")
    rig.run("start", "tree", "--url", site.seed, "--wait")
    assert len(set(rig.crawled())) == 5

    worker = rig.spider()["by_worker"][0]
    assert worker["heartbeat"]["versions"]["redis"] == metadata.version("redis")
    assert "as this host has no scrapy_redis" in rig.run("logs", "tree", "-n", 500).stdout
    assert rig.json("doctor")["versions"]["bare"]["scrapy-redis"] == metadata.version(
        "scrapy-redis"
    )


@pytest.mark.slow
def test_each_package_is_chosen_by_itself(bare_python, tmp_path):
    own = {
        "six.py": bundled_packages()["_fleet/bundled/six/six.py"],
        "async_timeout.py": "import distutils_is_gone",
        "redis/redis.conf": "",
        "scrapy_redis/__init__.py": "from . import connection; __version__ = '0.7.3'",
        "scrapy_redis/connection.py": "",
    }
    loaded = load(bare_python, write(tmp_path, own))
    assert loaded.returncode == 0, loaded.stderr
    assert json.loads(loaded.stdout) == ["async_timeout", "redis", "scrapy_redis"]
    assert (tmp_path / "fleet-work/shop/1700000000-0123456789/shop/settings.py").exists()
    assert list(tmp_path.glob("eggs/*/_fleet/bundled/redis/redis/__pycache__/client.*"))


def test_a_python_that_is_too_old_for_the_eggs_copy(bare_python, tmp_path, monkeypatch):
    files = bundled_packages()
    info = f"_fleet/bundled/redis/redis-{metadata.version('redis')}.dist-info/METADATA"
    files[info] = b"Name: redis\nVersion: 99\nRequires-Python: >=4\n"
    monkeypatch.setattr(archive, "bundled_packages", lambda: files)
    monkeypatch.setattr(archive, "_wrapper", archive._wrapper.__wrapped__)
    said = load(bare_python, tmp_path).stderr
    assert said.startswith("This host has no redis, and the egg's redis 99 does not run on its")
    assert said.endswith("Run pip install --upgrade redis there.\n")
