"""A release that brings 100 MB of packages, beside the same packages installed on the host.

`packages_scrapy` also pins another Scrapy than the host's, and needs scripts/install-wheels.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import closing
from datetime import datetime
from pathlib import Path

import pytest
import requests

from benchmarks.commands.timing import program, timed
from benchmarks.harness import Result, fleet, fleet_command, url_of
from tests.support.index import Index, use_only

PACKAGES, MODULES, DATA_BYTES = 20, 200, 4_000_000  # With the modules, each has 5 MB.
MOST_TIME = 1.2
WHEELS = Path(__file__).parents[1] / ".venv-wheels"
SPIDER = """
import time, scrapy, heavy0.m0, heavy1.m0

class Starts(scrapy.Spider):
    name, start_urls = "starts", ["data:,"]

    def parse(self, response):
        yield {"at": time.time()}
"""


class Side:
    def __init__(self, bench, name, requirements, *, brings, env):
        self._project = bench.folder / name
        files = {
            "scrapy.cfg": "[settings]\ndefault = settings\n",
            "settings.py": "SPIDER_MODULES = ['spiders']\n",
            "spiders.py": SPIDER,
            "requirements.txt": "\n".join(requirements),
        }
        self._project.mkdir()
        for file, text in files.items():
            (self._project / file).write_text(text)
        env |= {"PYTHONDONTWRITEBYTECODE": ""}
        self._url = url_of(bench.servers.host(name, env=env))
        project = {"path": str(self._project), "include_dependencies": brings}
        port = bench.servers.redis().port
        self._inventory = bench.inventory(port, [self._url], name, project=project)
        print(f"  {name}, first deploy: {self.deploy():.2f}", file=sys.stderr)

    def deploy(self):
        (self._project / "changed.py").write_text(f"AT = {time.time_ns()}\n")
        run = timed(fleet_command(self._inventory, "deploy", "--json"))
        assert json.loads(run.output)["hosts"][0]["outcome"] == "uploaded"
        return run.seconds

    def start(self):
        """From Scrapyd's start of the process to the first callback, so without any poll."""
        output = self._project.with_suffix(".jsonl")
        output.unlink(missing_ok=True)
        fleet(self._inventory, "run", "starts", "-o", output)
        jobs = requests.get(f"{self._url}/listjobs.json", timeout=60).json()
        began = max(job["start_time"] for job in jobs["finished"] + jobs["running"])
        return json.loads(output.read_text())["at"] - datetime.fromisoformat(began).timestamp()


def _add_heavy(index):
    code = "".join(f"def f{n}(x):\n    return [x + {n} for _ in range({n})]\n" for n in range(100))
    for name in (f"heavy{n}" for n in range(PACKAGES)):
        files = {f"{name}/m{n}.py": code for n in range(MODULES)}
        # It shrinks to a third, as compiled code does.
        data = os.urandom(DATA_BYTES // 3).ljust(DATA_BYTES)
        index.add(name, files=files | {f"{name}/__init__.py": "", f"{name}/data.bin": data})
        yield name


def _compare(bench, what, pins=()):
    with closing(Index(bench.folder / "index")) as index, pytest.MonkeyPatch.context() as patch:
        use_only(index, patch, bench.folder)
        for wheel in WHEELS.iterdir() if pins else ():
            shutil.copy(wheel, index.folder / wheel.name.lower())
        requirements, installed = [*_add_heavy(index), *pins], bench.folder / "installed"
        install = [program("uv"), "pip", "install", "-q", "--python", sys.executable]
        subprocess.run([*install, "--target", installed, *requirements], check=True)
        ours = Side(bench, "brought", requirements, brings=True, env={})
        peer = Side(bench, "own", requirements, brings=False, env={"PYTHONPATH": str(installed)})
        deploys = bench.alternate(fleet=ours.deploy, peer=peer.deploy)
        ours.start(), peer.start()  # The first compiles the code, and runs the self-test.
        starts = bench.alternate(fleet=ours.start, peer=peer.start)
    for work, seconds in (("A deploy that changes only code", deploys), ("A job's start", starts)):
        ratio = seconds["fleet"] / seconds["peer"]
        figures = (f"{each:.2f} s" for each in seconds.values())
        yield Result(
            f"{work}, with {what}",
            "the same, installed on the host",
            *figures,
            f"{ratio:.2f}x the time",
            f"at most {MOST_TIME}x",
            ratio <= MOST_TIME,
        )


def packages(bench):
    return _compare(bench, "100 MB of packages")


def packages_scrapy(bench):
    return _compare(bench, "those and another Scrapy", ["scrapy==2.14.*"])


CASES = {case.__name__: case for case in (packages, packages_scrapy)}
