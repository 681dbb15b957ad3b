"""A project, an inventory and real servers, driven through the command line."""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import redis
import requests
import tomli_w
from click.testing import CliRunner

from fleet.cli.main import cli
from fleet.names import is_probe
from tests.support.probes import skip_probe
from tests.support.servers import HOST_PYTHON
from tests.support.startup import forks
from tests.support.waiting import wait_for

PROJECTS = Path(__file__).parents[1] / "projects"
# Seconds for a server to answer, which load alone must not use up. A test of timeouts sets its own.
PATIENCE = 30


@cache
def command_template():
    return forks.Template.importing("fleet.api", "fleet.cli.main", "fleet.cli.terminal")


class Rig:
    def __init__(self, folder, name, redis_server, hosts, project="lab"):
        self.folder, self.name = folder, name
        self.project = folder / "project"
        shutil.copytree(PROJECTS / project, self.project, ignore=shutil.ignore_patterns("*.pyc"))
        self.config = {"project": {"name": name, "path": "project"}, "hosts": {}, "spiders": {}}
        self.servers = {}
        self._spawned = []
        self.use_redis(redis_server)
        for server in hosts:
            self.add_host(server)

    def use_redis(self, server, password=None):
        self.redis_url = f"redis://{f':{password}@' if password else ''}127.0.0.1:{server.port}/0"
        self.config["redis"] = {"url": self.redis_url, "timeout": PATIENCE}
        self.redis = redis.Redis.from_url(self.redis_url, protocol=2)

    def add_host(self, server, **keys):
        self.servers[server.name] = server
        url = f"http://127.0.0.1:{server.port}"
        self.config["hosts"][server.name] = {"url": url, "timeout": PATIENCE, **keys}

    def keep_hosts(self, *names):
        self.config["hosts"] = {name: self.config["hosts"][name] for name in names}

    def write(self, path, text):
        file = self.project / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)

    def append(self, path, text):
        self.write(path, f"{(self.project / path).read_text()}\n{text}\n")

    @property
    def inventory(self):
        file = self.folder / "inventory.toml"
        staged = file.with_suffix(".new")
        staged.write_text(tomli_w.dumps(self.config))
        return staged.replace(file)

    def run(self, *args, exit=0, input=None, columns=80):
        argv = ["-i", str(self.inventory), *map(str, args)]
        environment = {"COLUMNS": str(columns)}
        result = CliRunner().invoke(cli, argv, input, environment, catch_exceptions=False)
        assert exit is None or result.exit_code == exit, result.output
        return result

    def json(self, *args, exit=0):
        return json.loads(self.run(*args, "--json", exit=exit).stdout)

    def start(self, spider, *options, **run_options):
        """`fleet start` without its probe job, for a spider that has the usual keys."""
        skip_probe(self, spider, *options)
        return self.run("start", spider, *options, **run_options)

    def spawn(self, *args, **options):
        """The command in a process of its own, to run beside the test or to be signalled."""
        command = [sys.executable, "-m", "fleet", "-i", str(self.inventory), *map(str, args)]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        is_fork = forks.ARE_POSSIBLE and "preexec_fn" not in options  # A fork would ignore that.
        start = partial(forks.Popen, command_template()) if is_fork else subprocess.Popen
        self._spawned.append(start(command, text=True, **(pipes | options)))
        return self._spawned[-1]

    def scrapy_crawl(self, spider, *options):
        """The items of plain `scrapy crawl`. It runs in a new copy of the project, `self.copy`."""
        self.copy = self.folder / "copy"
        shutil.rmtree(self.copy, ignore_errors=True)
        shutil.copytree(self.project, self.copy)
        feed = self.folder / "scrapy-crawl.jsonl"
        feed.write_text("")
        command = [HOST_PYTHON, "-m", "scrapy", "crawl", spider, "-o", feed, *map(str, options)]
        ended = subprocess.run(command, cwd=self.copy, capture_output=True, text=True, timeout=120)
        assert ended.returncode == 0, ended.stderr
        return [json.loads(line) for line in feed.read_bytes().splitlines()]

    def spider(self, name="tree", exit=0):
        return self.json("status", name, exit=exit)["spiders"][0]

    def items(self, spider="tree"):
        return [json.loads(item) for item in self.redis.lrange(f"{spider}:items", 0, -1)]

    def crawled(self, spider="tree"):
        return sorted(item["url"] for item in self.items(spider))

    def await_items(self, count, spider="tree"):
        wait_for(lambda: self.redis.llen(f"{spider}:items") >= count)
        return self.items(spider)

    def api(self, host, call, post=False, **values):
        url = f"http://127.0.0.1:{self.servers[host].port}/{call}.json"
        values = {"project": self.name} | values
        if post:
            return requests.post(url, data=values, timeout=60).json()
        return requests.get(url, params=values, timeout=60).json()

    def versions(self, host):
        return self.api(host, "listversions")["versions"]

    def jobs(self, host, state="running"):
        """A probe is left out of the running ones, as no command waits for it to exit."""
        listed = self.api(host, "listjobs").get(state, [])
        return [job for job in listed if not (state == "running" and is_probe(job["id"]))]

    def pids(self, *hosts):
        return [job["pid"] for host in hosts for job in self.jobs(host)]

    def log(self, host, spider, job):
        return (self.servers[host].log.parent / f"logs/{self.name}/{spider}/{job}.log").read_text()

    def kill_workers(self, *hosts):
        """Returns when the hosts have noticed. A waiting command may have replaced them by then."""
        for pid in (killed := set(self.pids(*hosts))):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        wait_for(lambda: killed.isdisjoint(self.pids(*hosts)))

    def deploy_without_fleet(self, host):
        """As people do today: with scrapyd-deploy, and Redis named in the project's settings."""
        self.append("lab/settings.py", f"REDIS_URL = {self.redis_url!r}")
        url = self.config["hosts"][host]["url"]
        self.append("scrapy.cfg", f"[deploy:{host}]\nurl = {url}/\nproject = {self.name}")
        command = [sys.executable, "-m", "scrapyd_client.deploy", host]
        subprocess.run(command, cwd=self.project, check=True, capture_output=True)
        assert self.versions(host)

    def end_commands(self):
        for process in self._spawned:
            process.kill()
            process.communicate()
