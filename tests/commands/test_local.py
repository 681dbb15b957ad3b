import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

import psutil
import pytest
import redis
import requests
from click.testing import CliRunner

from fleet.cli.main import cli
from fleet.errors import FleetError, UsageError
from fleet.inventory import load_inventory
from fleet.local import down, up
from fleet.local.process import launch
from fleet.local.servers import free_port, port_is_free, start_redis, start_site
from tests.support.waiting import gone, wait_for

PASSWORD = 'p%ss "w#rd'


def connect(inventory):
    return redis.Redis.from_url(inventory.redis.url)


@pytest.fixture
def make_inventory(tmp_path):
    made = []

    def make(redis_url=None, host_url=None, host_lines=""):
        file = tmp_path / "inventory.toml"
        file.write_text(
            '[project]\nname = "sample"\n'
            f'[redis]\nurl = "{redis_url or f"redis://127.0.0.1:{free_port()}/0"}"\n'
            f'[hosts.a]\nurl = "{host_url or f"http://127.0.0.1:{free_port()}"}"\n{host_lines}'
        )
        made.append(load_inventory(file))
        return made[-1]

    yield make
    for inventory in made:
        down(inventory)


@pytest.fixture
def launched(monkeypatch):
    servers = []

    def recording(*args):
        servers.append(launch(*args))
        return servers[-1]

    monkeypatch.setattr("fleet.local.servers.launch", recording)
    return servers


def test_up_serves_the_inventory_with_its_passwords_and_down_keeps_the_data(make_inventory):
    inventory = make_inventory(
        redis_url=f"redis://ops:{quote(PASSWORD)}@localhost:{free_port()}/20",
        host_lines=f"username = 'ops'\npassword = '{PASSWORD}'",
    )
    fleet = up(inventory, free_port())

    status_url = f"{inventory.hosts[0].url}/daemonstatus.json"
    assert requests.get(status_url).status_code == 401
    assert requests.get(status_url, auth=("ops", PASSWORD)).json()["status"] == "ok"
    with pytest.raises(redis.AuthenticationError):
        redis.Redis.from_url(inventory.redis.address).ping()
    assert "Demo shop" in requests.get(fleet.site_url).text
    assert (fleet.folder / ".gitignore").read_text() == "*\n"
    assert {file.stat().st_mode & 0o777 for file in fleet.folder.glob("*/*.conf")} == {0o600}
    assert "w#rd" not in repr(fleet) + (fleet.folder / "servers.json").read_text()
    connect(inventory).pipeline().set("kept", "yes").rpush("also", "this").execute()

    assert [server.name for server in down(inventory)] == ["redis", "a", "site"]
    assert not any(psutil.pid_exists(server.pid) for server in fleet.servers)
    assert down(inventory) == []
    up(inventory, free_port())
    assert connect(inventory).get("kept") == b"yes"


def test_servers_get_passwords_that_commands_find_and_never_show(make_inventory, monkeypatch):
    inventory = make_inventory()
    folder, status_url = inventory.file.parent, f"{inventory.hosts[0].url}/daemonstatus.json"
    monkeypatch.chdir(folder)
    monkeypatch.setenv("HOME", str(folder))
    (folder / ".scrapyd.conf").write_text("[scrapyd]\nusername =\npassword =")
    command = ["local", "up", "--site-port", str(free_port())]
    printed = CliRunner().invoke(cli, command).output

    with pytest.raises(redis.AuthenticationError):
        connect(inventory).ping()
    assert requests.get(status_url).status_code == 401
    [redis_cli] = (line for line in printed.splitlines() if "redis-cli" in line)
    assert subprocess.check_output(f"{redis_cli} ping", shell=True) == b"PONG\n"
    user, file = re.search(r"as (\w+), with the password in (.+)", printed).groups()
    assert requests.get(status_url, auth=(user, Path(file).read_text().strip())).ok

    (folder / "other").mkdir()
    other = shutil.copy(inventory.file, folder / "other")
    status = CliRunner().invoke(cli, ["-i", other, "status", "--json"])
    assert (status.exit_code, json.loads(status.stdout)["hosts"][0]["reachable"]) == (0, True)
    again = CliRunner().invoke(cli, [*command, "--json"]).stdout
    processes = [psutil.Process(server["pid"]) for server in json.loads(again)["servers"]]
    seen = [printed, again, *(f"{each.cmdline()} {each.environ()}" for each in processes)]
    seen += [log.read_text() for log in folder.glob(".fleet/*/*.log")]
    files = list(folder.glob(".fleet/*.password"))
    assert [file.stat().st_mode & 0o777 for file in files] == [0o600, 0o600]
    assert not any(file.read_text().strip() in "".join(seen) for file in files)

    down(inventory)  # Another Redis may have the port from now on.
    assert load_inventory(inventory.file) == inventory


def test_up_again_restarts_only_what_died_and_refuses_changes(make_inventory):
    inventory, site_port = make_inventory(), free_port()
    first = up(inventory, site_port)
    os.kill(first.servers[1].pid, signal.SIGKILL)
    wait_for(lambda: port_is_free(int(inventory.hosts[0].url.rpartition(":")[2])))

    second = up(inventory, site_port)

    assert [server.already_running for server in second.servers] == [True, False, True]
    assert second.servers[0].pid == first.servers[0].pid
    [host] = load_inventory(inventory.file).hosts
    assert requests.get(f"{host.url}/daemonstatus.json", auth=(host.username, host.password)).ok
    with pytest.raises(UsageError, match="fleet local down"):
        up(make_inventory(), site_port)


def test_a_taken_port_is_named_and_nothing_starts(make_inventory, launched):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        with pytest.raises(FleetError, match=rf"Port {port} is taken.*hosts\.a\.url"):
            up(make_inventory(host_url=f"http://127.0.0.1:{port}"), free_port())
    assert launched == []


@pytest.mark.parametrize(
    ("urls", "reason"),
    [
        ({"host_url": "http://crawler.invalid:6800"}, "names crawler.invalid"),
        ({"host_url": "https://127.0.0.1:6800"}, "TLS"),
        ({"host_url": "http://127.0.0.1:6800/scrapyd"}, "path prefix"),
        ({"redis_url": "redis://:secret@redis.invalid/0"}, "names redis.invalid"),
        ({"redis_url": "rediss://127.0.0.1/0"}, "TLS"),
        ({"redis_url": "redis://localhost:7/0", "host_url": "http://localhost:7"}, "port 7"),
    ],
)
def test_urls_that_cannot_be_served_locally_are_refused(make_inventory, tmp_path, urls, reason):
    with pytest.raises(UsageError, match=reason) as refusal:
        up(make_inventory(**urls), free_port())
    assert "secret" not in str(refusal.value)
    assert not (tmp_path / ".fleet").exists()


def test_ctrl_c_just_after_a_launch_leaves_nothing_running(make_inventory, launched, monkeypatch):
    def interrupted(folder, port):
        server = start_site(folder, port)
        signal.raise_signal(signal.SIGINT)
        return server

    monkeypatch.setattr("fleet.local.lifecycle.start_site", interrupted)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            up(make_inventory(), free_port())
    finally:
        signal.signal(signal.SIGINT, previous)
    assert [server.alive() for server in launched] == [False] * 3


def test_a_server_that_dies_shows_its_log(tmp_path):
    server = start_redis(tmp_path, free_port(), options={"no-such-directive": "1"})
    with pytest.raises(FleetError, match=r"(?s)redis exited while starting.*no-such-directive"):
        server.wait_ready()
    assert not server.stop()


def test_damaged_state_is_reported(make_inventory, tmp_path):
    state = tmp_path / ".fleet" / "servers.json"
    state.parent.mkdir()
    state.write_text("{")
    with pytest.raises(FleetError, match="damaged"):
        down(make_inventory())
    state.unlink()


def test_a_temporary_fleet_cleans_up_when_its_owner_is_terminated(tmp_path):
    script = (
        "import sys, fleet.local\n"
        "with fleet.local.temporary_fleet() as (inventory, url):\n"
        "    print(inventory.project.name, *(h.name for h in inventory.hosts), flush=True)\n"
        "    sys.stdin.read()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script],
        env={**os.environ, "TMPDIR": str(tmp_path)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as owner:
        assert owner.stdout.readline() == "sample a b c\n"
        children = psutil.Process(owner.pid).children()
        owner.terminate()
        owner.wait(30)
    assert len(children) == 5
    assert all(gone(child.pid) for child in children)
    assert list(tmp_path.iterdir()) == []
