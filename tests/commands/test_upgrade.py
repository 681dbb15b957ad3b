"""Today's fleet takes over the crawls and runs that a released one left."""

import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.item_rig import read
from tests.support.released import Released
from tests.support.rig import Rig
from tests.support.site import links
from tests.support.waiting import wait_for

TODAY = Path(__file__).parents[2] / "fleet"


class EndlessSite:
    """Each page links to two new ones until `end`, so the crawl outlasts a test at any speed.
    It answers to two names, so that the releases share the sites' lines."""

    def __init__(self, web):
        self.url = web(self._respond).url
        self.linked, self._is_growing = {0}, True

    def url_of(self, page):
        return f"{self.url}/{page}".replace("127.0.0.1", "localhost" if page % 2 else "127.0.0.1")

    def end(self):
        self._is_growing = False

    def _respond(self, request):
        if not self._is_growing:
            return links()
        time.sleep(0.3)
        page = int(request.path[1:])
        children = (2 * page + 1, 2 * page + 2)
        self.linked.update(children)
        return links(*map(self.url_of, children))


def worker_code(package):
    files = [*package.glob("worker/**/*.py"), *package.glob("store/**/*.lua")]
    return {file.relative_to(package): file.read_bytes() for file in files}


def made_by(item, package):
    """Whether the worker that made the item ran this package's code."""
    ran = worker_code(Path(item["code"]))
    return bool(ran) and ran.items() <= worker_code(package).items()


def running(rig):
    jobs = rig.json("jobs", "tree", "-n", 0)["jobs"]
    return sorted((job["host"], job["state"], job["id"][:21]) for job in jobs)


def on_both_hosts(release):
    return [("a", "running", release), ("b", "running", release)]


@pytest.mark.slow
def test_a_crawl_that_a_release_left_running(rig, web, tmp_path):
    released, site, file = Released(tmp_path / "released"), EndlessSite(web), tmp_path / "a.jsonl"
    imported = released.python("-c", "import fleet; print(*fleet.__path__)")
    assert Path(imported.strip()).samefile(released.package)
    spider = (rig.project / "lab/spiders/tree.py").read_text()
    reveal = '"code": __import__("_fleet").__path__[0], "colour": self.colour'
    rig.write("lab/spiders/tree.py", spider.replace('"pid": os.getpid()', reveal))
    drain = ("items", "tree", "--drain", "-o", file)

    old = released.json(rig, "deploy")["release"]
    options = ("-a", "colour=red", "-s", "CONCURRENT_REQUESTS=2")
    released.run(rig, "start", "tree", "--url", f"{site.url}/0", *options)
    rig.await_items(11)
    released.run(rig, *drain, "--limit", 10)
    first = read(file)
    assert len(first) == 10
    assert all(made_by(item, released.package) and not made_by(item, TODAY) for item in first)

    status = rig.spider()
    assert (status["state"], status["workers"], status["failed"]) == ("crawling", 2, 0)
    assert status["items"] > 0 and status["queue"] + status["in_flight"] > 0
    assert running(rig) == on_both_hosts(old)
    [row] = rig.json("releases")["releases"]
    assert (row["name"], row["current"], row["stored"], row["workers"]) == (old, True, True, 2)

    rig.run("restart", "tree", "--observe", 1)
    assert running(rig) == on_both_hosts(old)
    wait_for(lambda: made_by(rig.items()[-1], TODAY))

    new = rig.json("deploy")["release"]
    assert new != old
    rig.run("restart", "tree", "--observe", 1)
    assert running(rig) == on_both_hosts(new)

    site.end()
    finished = rig.json("wait", "tree", "--timeout", 60)
    assert (finished["outcome"], finished["failed"]) == ("done", 0)
    rig.run(*drain)
    items = read(file)
    assert (items[:10], rig.items()) == (first, [])
    assert sorted(item["url"] for item in items) == sorted(map(site.url_of, site.linked))
    assert {item["colour"] for item in items} == {"red"}

    assert rig.json("rollback")["current"] == old
    rig.run("restart", "tree", "--observe", 1)
    assert running(rig) == on_both_hosts(old)
    rig.run("seed", "tree", "--url", f"{site.url}/later")
    rig.run("wait", "tree", "--timeout", 60)
    rig.run(*drain)
    *earlier, last = read(file)
    assert (earlier, last["url"]) == (items, f"{site.url}/later")
    assert made_by(last, TODAY)


def urls_in(file):
    if file.suffix != ".db":
        return sorted(item["url"] for item in read(file))
    with closing(sqlite3.connect(file)) as database:
        database.row_factory = sqlite3.Row
        return sorted(row["url"] for row in database.execute("SELECT * FROM walk"))


@pytest.mark.slow
def test_the_runs_that_a_release_left(
    servers, shared_redis, redis_client, oldest_python, site, tmp_path
):
    released = Released(tmp_path / "released", "4c110f4")
    hosts = servers.hosts("a", "b", python=oldest_python)  # That release predates Scrapy 2.20.
    plain = Rig(tmp_path / "plain", "plain", shared_redis, hosts, project="plain")
    site.grow(60)

    def command(name):
        return "run", "walk", "-a", f"url={site.seed}", "-a", f"label={name}"

    def leave(name, *options, exit=0):
        """A run by the release. A name with a suffix is also the name of its output."""
        output = ("-o", tmp_path / name) if "." in name else ()
        return released.json(plain, *command(name), *output, *options, exit=exit)["runs"][0]["id"]

    released.run(plain, "deploy")
    finished, unexported = leave("finished.jsonl"), leave("unexported")
    plain.config["spiders"]["walk"] = {"expect": {"min_items": 1000}}
    rejected = {name: leave(name, exit=5) for name in ("rejected.csv", "rejected.db")}
    del plain.config["spiders"]["walk"]

    site.hold_after(len(site.requests) + 20)
    stopped = leave("stopped.jsonl", "--workers", 2, "--timeout", 0, exit=4)
    wait_for(lambda: site.waiting)
    released.run(plain, "stop", "--run", stopped, "--force", "--timeout", 1)
    site.release()
    halfway = (tmp_path / f"stopped.jsonl.partial-{stopped}").read_text().splitlines()
    assert 0 < len(halfway) < site.size

    # Nobody waits for these two: one crawls to its end unseen, and one stays queued.
    unwritten = leave("unwritten.jsonl", "--timeout", 0, exit=4)
    wait_for(lambda: not any(plain.jobs(h, s) for h in "ab" for s in ("pending", "running")))
    queued = leave("queued.jsonl", "--detach")

    then = {run["id"]: run for run in released.json(plain, "runs")["runs"]}
    now = {run["id"]: run for run in plain.json("runs")["runs"]}
    assert list(now) == list(then) and len(now) == 7
    facts = ("args", "outcome", "release", "pages", "items", "output", "rejected", "kept_items")
    for run in (finished, unexported, stopped, *rejected.values()):
        assert [now[run][fact] for fact in facts] == [then[run][fact] for fact in facts]
    [shown] = plain.json("runs", "--run", finished)["runs"]
    assert shown["stats"]["item_scraped_count"] == site.size

    plain.run("items", "--run", unexported, "--drain", "-o", tmp_path / "unexported.jsonl")
    for name, run in rejected.items():
        assert now[run]["rejected"]
        assert not (tmp_path / name).exists() or not urls_in(tmp_path / name)
        plain.run("runs", "--accept", run)
    plain.run("retry", "--run", stopped)
    for run in (stopped, unwritten, queued):
        plain.run("wait", "--run", run, "--timeout", 60)
    for name in ("finished", "unexported", "stopped", "unwritten", "queued"):
        assert urls_in(tmp_path / f"{name}.jsonl") == site.pages, name
    assert [urls_in(tmp_path / name) for name in rejected] == [site.pages] * 2
    assert not [*tmp_path.glob("*.partial-*"), *tmp_path.glob("*.rejected-*")]
    endings = {(r["outcome"], r["rejected"], r["kept_items"]) for r in plain.json("runs")["runs"]}
    assert endings == {("done", False, False)}

    # The next night's run is compared with the release's, and may replace the file that it wrote.
    site.grow(70)
    plain.run("deploy")
    [run] = plain.json(*command("finished.jsonl"), "-o", tmp_path / "finished.jsonl")["runs"]
    assert (run["previous"], run["items_change"]) == (finished, 10)
    assert urls_in(tmp_path / "finished.jsonl") == site.pages
