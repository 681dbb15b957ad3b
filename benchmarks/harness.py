"""Running both sides in turn, and what a comparison comes to."""

import shutil
import statistics
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import tomli_w

from tests.support.servers import Servers

PROJECT = Path(__file__).with_name("project")


@dataclass(frozen=True)
class Result:
    """`ratio` says how many times better fleet did, or else what `target` is about."""

    work: str
    peer: str
    ours: str
    theirs: str
    ratio: str
    target: str
    met: bool


def compare(work, peer, ours, theirs, unit, at_least):
    ratio = theirs / ours if unit == "s" else ours / theirs
    digits = 2 if unit == "s" else 0
    figures = (f"{figure:,.{digits}f} {unit}" for figure in (ours, theirs))
    return Result(work, peer, *figures, f"{ratio:.2f}x", f"{at_least:g}x", ratio >= at_least)


@dataclass
class Bench:
    """A folder and servers for one case."""

    folder: Path
    repeats: int
    servers: Servers = field(init=False)

    def __post_init__(self):
        self.servers = Servers(self.folder / "servers")

    def alternate(self, **sides):
        """Each side's median."""
        return {name: statistics.median(values) for name, values in self.samples(**sides).items()}

    def samples(self, **sides):
        """Each side's figures. They take turns, so that noise on the machine hits them alike."""
        samples = {name: [] for name in sides}
        for _ in range(self.repeats):
            for name, measure in sides.items():
                samples[name].append(measure())
                print(f"  {name}: {samples[name][-1]:,.2f}", file=sys.stderr)
        return samples

    def inventory(self, redis_port, host_urls, name="inventory", **tables):
        config = {
            "project": {"name": "bench", "path": str(PROJECT)},
            "redis": {"url": f"redis://127.0.0.1:{redis_port}/0"},
            "hosts": {f"h{n}": {"url": url} for n, url in enumerate(host_urls)},
        }
        for table, values in tables.items():
            config[table] = config.get(table, {}) | values
        file = self.folder / f"{name}.toml"
        file.write_text(tomli_w.dumps(config))
        return file


def fleet_command(inventory, *args):
    return [str(Path(sys.executable).with_name("fleet")), "-i", str(inventory), *map(str, args)]


def fleet(inventory, *args, exit=0):
    done = subprocess.run(fleet_command(inventory, *args), capture_output=True, text=True)
    assert done.returncode == exit, done.stdout + done.stderr
    return done.stdout


def deploy_without_fleet(bench, urls, name):
    """As version 1, from a copy: `scrapyd-deploy` leaves files behind."""
    project = shutil.copytree(PROJECT, bench.folder / "project")
    with (project / "scrapy.cfg").open("a") as config:
        for n, url in enumerate(urls):
            config.write(f"\n[deploy:h{n}]\nurl = {url}/\nproject = {name}\n")
    deploy = [sys.executable, "-m", "scrapyd_client.deploy", "-a", "--version", "1"]
    subprocess.run(deploy, cwd=project, check=True, capture_output=True)


def url_of(server):
    return f"http://127.0.0.1:{server.port}"


def redis_cpu_seconds(client):
    cpu = client.info("cpu")
    return cpu["used_cpu_sys"] + cpu["used_cpu_user"]
