"""The commands that an operator on Windows needs. No test here runs on Windows itself."""

import csv
import json
import subprocess
import sys
import tomllib

import pytest
import redis
import tomli_w

from fleet.inventory import load_inventory
from fleet.local import down
from fleet.local.servers import free_port, port_is_free
from fleet.local.site import page_paths
from tests.support import without_posix


@pytest.fixture
def run(tmp_path):
    def run(*args):
        command = [sys.executable, "-P", without_posix.__file__, *map(str, args)]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=150)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


@pytest.mark.slow
def test_init_local_seed_and_items(run, tmp_path, request):
    run("init", "--sample")
    file, redis_port, host_port = tmp_path / "inventory.toml", free_port(), free_port()
    config = tomllib.loads(file.read_text()) | {
        "redis": {"url": f"redis://127.0.0.1:{redis_port}/0"},
        "hosts": {"a": {"url": f"http://127.0.0.1:{host_port}"}},
        "spiders": {
            "fbs": {
                "start_key": "fbs:start_urls",
                "start_key_type": "list",
                "items_key": "fbs:items",
            }
        },
    }
    file.write_text(tomli_w.dumps(config))
    request.addfinalizer(lambda: down(load_inventory(file)))
    run("local", "up", "--site-port", free_port())
    client = redis.Redis.from_url(load_inventory(file).redis.url, protocol=2)

    (tmp_path / "urls.txt").write_text("http://127.0.0.1:1/a\r\n", encoding="utf-16")
    run("seed", "fbs", "--file", "urls.txt")
    assert b"http://127.0.0.1:1/a" in client.lpop("fbs:start_urls")

    for item in ({"a": 1}, {"b": 2}):  # The new column makes the second drain replace the file.
        client.rpush("fbs:items", json.dumps(item))
        run("items", "fbs", "--drain", "-o", "items.csv")
    rows = csv.reader((tmp_path / "items.csv").read_text().splitlines())
    assert list(rows) == [["a", "b"], ["1", ""], ["", "2"]]

    run("local", "down")
    assert port_is_free(redis_port)
    assert port_is_free(host_port)


@pytest.mark.slow
def test_demo(run):
    spiders = json.loads(run("demo", "--json"))["spiders"]
    assert next(s["items"] for s in spiders if s["name"] == "fbs") == len(page_paths())
