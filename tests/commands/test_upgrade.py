"""Today's fleet takes over a crawl that a released one left running."""

import json
import time
from pathlib import Path

import pytest

from tests.support.item_rig import read
from tests.support.released import Released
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

    old = json.loads(released.run(rig, "deploy", "--json"))["release"]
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
