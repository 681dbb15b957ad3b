"""`fleet deploy` beside `scrapyd-deploy -a`."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import requests

from benchmarks.commands.stage import start_redis, start_stand_ins
from benchmarks.commands.timing import program, scaled, timed
from benchmarks.harness import PROJECT, compare, fleet_command, url_of

PEER = "`scrapyd-deploy -a`"
MANY, SAMPLE = 50, 3


def deploy(bench):
    urls = [url_of(host) for host in bench.servers.hosts("a", "b", "c")]
    seconds = bench.alternate(fleet=_with_fleet(bench, urls), peer=_with_peer(bench, urls))
    yield compare("Deploy to 3 real hosts", PEER, *seconds.values(), "s", 2)


def deploy_many(bench):
    urls = start_stand_ins(bench, MANY)
    sample = _with_peer(bench, urls[:SAMPLE])

    def with_peer():
        return scaled(sample(), timed([program("scrapyd-deploy"), "-h"]).seconds, MANY / SAMPLE)

    seconds = bench.alternate(fleet=_with_fleet(bench, urls), peer=with_peer)
    work = f"Deploy to {MANY} stand-in hosts that take 1 s each"
    yield compare(work, f"{PEER}, scaled from {SAMPLE} hosts", *seconds.values(), "s", 20)


def _with_fleet(bench, urls):
    folder = shutil.copytree(PROJECT, bench.folder / "ours")
    inventory = bench.inventory(start_redis(bench)[0], urls, project={"path": str(folder)})
    return lambda: _upload(fleet_command(inventory, "deploy"), folder, urls, "bench")


def _with_peer(bench, urls):
    """In a copy of its own: it leaves a setup.py behind, which fleet would then run too."""
    folder = shutil.copytree(PROJECT, bench.folder / "theirs")
    with (folder / "scrapy.cfg").open("a") as config:
        for n, url in enumerate(urls):
            config.write(f"\n[deploy:h{n}]\nurl = {url}/\nproject = peer\n")
    return lambda: _upload([program("scrapyd-deploy"), "-a"], folder, urls, "peer")


def _upload(command, folder, urls, project):
    """Deploy a changed project, and see that every host has gained a version that works."""

    def ask(url, what, **params):
        params["project"] = project
        return requests.get(f"{url}/list{what}.json", params, timeout=60).json()[what]

    def check(url, before):
        (version,) = set(ask(url, "versions")) - set(before)
        assert "shared" in ask(url, "spiders", _version=version)

    (folder / "bench" / "changed.py").write_text(f"AT = {time.time_ns()}\n")
    with ThreadPoolExecutor(len(urls)) as pool:
        earlier = list(pool.map(lambda url: ask(url, "versions"), urls))
        seconds = timed(command, cwd=folder).seconds
        list(pool.map(check, urls, earlier))
    return seconds
