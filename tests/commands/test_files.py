"""Downloaded files come home, as they would be under `scrapy crawl`."""

import io
import json
import random
import shutil
import subprocess
import sys

import pytest
from PIL import Image

from fleet.api import Fleet
from tests.support.findings import codes, said
from tests.support.rig import Rig
from tests.support.servers import HOST_PYTHON, clear_shared_host
from tests.support.site import links
from tests.support.waiting import wait_for
from tests.support.web import Reply


@pytest.fixture
def album(shared, rig, tmp_path):
    """Under a name of its own, as hosts keep a project's files."""
    if subprocess.run([HOST_PYTHON, "-c", "import PIL"], capture_output=True).returncode:
        pytest.skip("ImagesPipeline needs Pillow on the hosts")
    album = Rig(tmp_path / "album", f"album-{rig.name}", *shared, project="plain")
    album.config["storage"] = {"max_size": "200 kB"}
    album.run("deploy")
    yield album
    album.end_commands()
    for host in shared[1]:
        clear_shared_host(host, album.name)


def publish(site, pages, size=30_000):
    """Each page has a paper and a picture."""
    site.routes["/index"] = links(*(f"/{n}.html" for n in range(pages)))
    for n in range(pages):
        picture = io.BytesIO()
        Image.new("RGB", (20, 20), (n, 0, 0)).save(picture, "PNG")
        site.routes[f"/{n}.html"] = links(f"/{n}.pdf", f"/{n}.png")
        site.routes[f"/{n}.pdf"] = Reply(random.Random(n).randbytes(size))
        site.routes[f"/{n}.png"] = Reply(picture.getvalue())
    return ["album", "-a", f"url={site.url}/index"]


def files_in(folder):
    found = (p for top in ("media", "pictures") for p in (folder / top).rglob("*") if p.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in found}


def assert_storage_is_empty(rig):
    assert Fleet.load(rig.inventory).storage.list("files/") == {}


def test_files_arrive_beside_the_output_through_a_storage_smaller_than_one_of_them(
    album, site, tmp_path
):
    spider, out = publish(site, 12), tmp_path / "out"
    site.routes["/3.pdf"] = Reply(random.randbytes(700_000))
    album.scrapy_crawl(*spider)
    expected = files_in(album.copy)
    assert len(expected) == 3 * 12

    told = album.run("run", *spider, "--host", "a", "-o", out / "a.jsonl", columns=300).stdout
    assert files_in(out) == expected
    assert f"Downloaded files are in {out}/media/papers" in told
    assert_storage_is_empty(album)


@pytest.mark.slow
def test_files_arrive_as_the_projects_own_code_has_left_them(album, site, tmp_path):
    site.routes = {path: Reply(path) for path in ("/first", "/last", "/junk", "/gif", "/other")}
    album.write("plain/spiders/tidy.py", TIDY)
    album.run("deploy")
    spider = ("tidy", "-a", f"url={site.url}")
    album.scrapy_crawl(*spider)
    expected = files_in(album.copy)
    del expected["media/state"]  # It is no download, and each host would have its own.
    assert sorted(expected) == [
        f"media/{name}" for name in ("copy", "done/other", "own.gif", "sorted/first", "sorted/last")
    ]

    # The first item has one file under its old name while the second item ends.
    site.hold("/last")
    running = album.spawn("run", *spider, "--host", "a", "-o", tmp_path / "out/a.jsonl")
    wait_for((tmp_path / "out/media/done/other").exists)
    site.release()
    assert running.wait(100) == 0
    assert files_in(tmp_path / "out") == expected


@pytest.mark.slow
def test_files_that_another_program_has_made_of_downloads_arrive(album, site, tmp_path):
    spider = publish(site, 3)
    album.append("plain/spiders/album.py", ZIPPED)
    album.run("deploy")
    album.scrapy_crawl(*spider)
    expected = files_in(album.copy)
    assert sum(name.endswith(".pdf.gz") for name in expected) == 3

    site.hold("/2.html")  # They must not wait for the worker to close, as it may be killed.
    running = album.spawn("run", *spider, "--host", "a", "-o", tmp_path / "out/a.jsonl")
    wait_for((tmp_path / "out/media/papers/0.html/0.pdf.gz").exists)
    site.release()
    assert running.wait(100) == 0
    assert files_in(tmp_path / "out") == expected


@pytest.mark.slow
def test_a_shared_run_brings_the_files_that_its_hosts_had_already(album, site, tmp_path):
    spider = publish(site, 20)
    album.scrapy_crawl(*spider)
    album.run("run", *spider, "--host", "a", "-o", tmp_path / "first/a.jsonl")
    album.run("run", *spider, "--host", "b", "-o", tmp_path / "first/b.jsonl")
    before = site.hits["/0.pdf"], site.hits["/0.png"]

    [run] = album.json("run", *spider, "--workers", 2, "-o", tmp_path / "second/a.db")["runs"]
    assert (site.hits["/0.pdf"], site.hits["/0.png"]) == before
    assert files_in(tmp_path / "second") == files_in(album.copy)
    assert (run["hosts"], run["files_left"], run["broken"]) == (["a", "b"], None, False)
    assert_storage_is_empty(album)


@pytest.mark.slow
def test_files_that_nobody_collects_wait_on_the_host_until_they_are_asked_for(
    album, site, tmp_path
):
    spider = publish(site, 12)
    site.routes["/3.pdf"] = Reply(random.randbytes(300_000))
    album.scrapy_crawl(*spider)

    told = album.run("run", *spider, "--host", "a", columns=300).stdout
    [run] = album.json("runs")["runs"]
    assert (run["broken"], run["files_left"]["count"]) == (False, 36)
    assert f"Get 36 downloaded files with `fleet items --run {run['id']} --files DIR`" in told
    assert all(place.startswith("a:/") and place in told for place in run["files_left"]["on_hosts"])
    assert 0 < sum(Fleet.load(album.inventory).storage.list("files/").values()) <= 100_000

    album.append("plain/settings.py", "# A new release moves the host's working folder.")
    album.run("deploy")
    got = album.json("items", "album", "--files", tmp_path / "out")
    assert (got["files"], got["files_left"]) == (36, None)
    assert files_in(tmp_path / "out") == files_in(album.copy)
    assert album.json("runs")["runs"][0]["files_left"] is None
    assert "no downloaded files left" in album.run("items", "album", "--files", tmp_path).stdout
    assert_storage_is_empty(album)


@pytest.mark.slow
def test_no_file_is_lost_with_a_worker_while_they_are_followed(album, site, tmp_path):
    spider, out = publish(site, 30), tmp_path / "out"
    site.hold("/29.pdf")
    running = album.spawn("run", *spider, "--workers", 2)
    wait_for(lambda: site.waiting and Fleet.load(album.inventory).storage.list("files/"))
    following = album.spawn("items", "--run", "last", "album", "--files", out, "--follow")
    wait_for(lambda: any(out.rglob("*.p??")))
    album.kill_workers("a", "b")
    site.release()

    assert (running.wait(200), following.wait(200)) == (0, 0)
    arrived = files_in(out)
    assert len(arrived) == 3 * 30
    for n in range(30):
        assert arrived[f"media/papers/{n}.html/{n}.pdf"] == site.routes[f"/{n}.pdf"].body


@pytest.mark.slow
def test_a_run_whose_files_did_not_arrive_is_broken_until_they_have(album, site, tmp_path):
    spider, out = publish(site, 2), tmp_path / "out"
    (out / "media/papers/1.html/1.pdf").mkdir(parents=True)
    site.routes["/0.html"] = links("/0.pdf?as=/kept.pdf")
    site.routes["/0.pdf?as=/kept.pdf"] = Reply("kept")

    told = album.run("run", *spider, "--host", "a", "-o", out / "a.csv", exit=3, columns=500)
    [run] = album.json("runs", "--broken")["runs"]
    assert "1 file(s) did not arrive. They are in a:/" in run["reason"]
    assert f"fleet items --run {run['id']} --files DIR" in told.output
    assert "Downloaded files are in" not in told.output
    assert (out / "media/papers/kept.pdf").read_text() == "kept"

    shutil.rmtree(out / "media/papers/1.html")
    album.run("items", "--run", run["id"], "--files", out)
    assert files_in(out)["media/papers/1.html/1.pdf"] == site.routes["/1.pdf"].body
    assert album.json("runs", "--broken")["runs"] == []

    site.routes["/0.html"] = links("/0.pdf?as=../../escaped.pdf")
    site.routes["/0.pdf?as=../../escaped.pdf"] = Reply("escaped")
    [run] = album.json("run", *spider, "--host", "a", "-o", out / "a.csv", exit=3)["runs"]
    assert run["files_left"]["count"] == 1
    assert "outside its folder" in run["files_left"]["why"]
    assert list(tmp_path.rglob("escaped.pdf")) == []


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_retry_fetches_failed_files_again_and_repeats_no_item(album, site, tmp_path, workers):
    spider, out = publish(site, 3), tmp_path / "out"
    album.scrapy_crawl(*spider)
    down = {path: site.routes.pop(path) for path in ("/1.pdf", "/2.png", "/2.pdf")}
    [run] = album.json("run", *spider, "--workers", workers, "-o", out / "a.jsonl")["runs"]
    assert (run["failed"], run["pages"]) == (3, 4)

    last = down.pop("/2.pdf")
    site.routes |= down
    assert album.json("retry", "--run", run["id"])["retried"] == 3
    album.run("wait", "--run", run["id"])
    [reason] = album.json("failed", "--run", run["id"])["reasons"]
    assert (reason["reason"], reason["count"], reason["retryable"]) == ("file: HTTP 404", 1, 1)
    assert files_in(out) | {"media/papers/2.html/2.pdf": last.body} == files_in(album.copy)
    assert len((out / "a.jsonl").read_text().splitlines()) == 4
    assert site.hits["/1.html"] == 2, "once for Scrapy, and once for the run"


@pytest.mark.slow
def test_a_lasting_crawls_files_outlive_its_worker_and_go_with_its_items(rig, site, tmp_path):
    rig.config["storage"] = {"max_size": "100 kB"}
    papers = [f"/{n}.pdf" for n in range(8)]
    site.routes = {path: Reply(random.randbytes(30_000)) for path in papers}
    site.routes["/files"] = site.routes["/files?again"] = Reply(
        json.dumps([site.url + path for path in papers])
    )
    rig.write("lab/spiders/papers.py", PAPERS)
    rig.run("deploy")
    rig.start("papers", "--host", "a", "--url", f"{site.url}/files", "--wait")
    rig.kill_workers("a")

    got = rig.json("items", "papers", "--files", tmp_path / "out", "-o", tmp_path / "items.jsonl")
    assert (got["items"], got["files"]) == (1, 8)
    assert sorted(files_in(tmp_path / "out").values()) == sorted(
        site.routes[p].body for p in papers
    )

    rig.start("papers", "--host", "a", "--url", f"{site.url}/files?again", "--wait")
    wait_for(lambda: Fleet.load(rig.inventory).storage.list("files/"))
    rig.run("stop", "papers")
    assert "8 undelivered file(s)" in rig.run("reset", "papers", "--items", exit=2).output
    rig.run("reset", "papers", "--items", "--yes")
    assert_storage_is_empty(rig)
    assert rig.redis.keys("*:papers:file*") == []


@pytest.mark.slow
def test_files_pass_through_s3_whose_client_the_release_brings(album, site, s3, index, tmp_path):
    index.add_installed("obstore")
    album.config["storage"] = s3.table | {"url": f"s3://shop/{album.name}"}
    album.keep_hosts("a")
    album.write("requirements.txt", "scrapy==2.11.0")  # Which it was not asked to bring.
    album.append("plain/settings.py", "import obstore; assert 'fleet-packages' in obstore.__file__")
    album.run("deploy", "--take-over")
    assert not any("scrapy" in path for path in index.asked)

    album.run("run", *publish(site, 3), "-o", tmp_path / "out/a.jsonl")
    assert len(files_in(tmp_path / "out")) == 9
    found = album.json("doctor", exit=None)
    assert [f["check"] for f in found["findings"] if "storage" in f["check"]] == []
    assert not any("torage" in text for text in found["unchecked"])
    assert "requirements" in codes(found)
    assert not any(album.name in key for key in s3.objects())

    secret, logs = s3.table["secret_key"], album.servers["a"].log.parent / "logs" / album.name
    assert not any(secret in log.read_text() for log in logs.rglob("*.log"))
    stored = (album.redis.dump(key) for key in album.redis.keys("*job*"))
    assert not any(secret.encode() in value for value in stored)
    album.run("undeploy", "--yes")  # The hosts are shared.


def test_a_missing_s3_client_is_named_before_anything_is_crawled(plain, monkeypatch):
    plain.config["storage"] = {"url": "s3://shop"}
    monkeypatch.setitem(sys.modules, "obstore", None)
    assert "pip install" in plain.run("run", "walk", "-a", "url=x", "--detach", exit=2).output
    assert plain.json("runs")["runs"] == []


@pytest.mark.slow
def test_doctor_notices_a_folder_that_is_not_shared_and_what_an_old_url_holds(
    album, tmp_path, monkeypatch
):
    Fleet.load(album.inventory).storage.put("old", bytes(100_000))
    album.config["storage"] = {"url": (tmp_path / "shared").as_uri()}
    album.run("deploy")
    found = album.json("doctor", exit=None)
    assert "storage" not in codes(found)
    assert not any("torage" in text for text in found["unchecked"])
    assert "0.1 MB are still in Redis" in said(found, "storage-moved")

    monkeypatch.chdir(tmp_path)
    album.config["storage"] = {"url": "file:///proc/self/cwd/shared"}  # Each process has its own.
    album.run("deploy")
    found = [f for f in album.json("doctor", exit=1)["findings"] if f["check"] == "storage"]
    assert [f["subject"] for f in found] == ["host a", "host b"]
    assert all("not every machine sees the same" in f["cause"] for f in found)
    assert not any(path.is_file() for path in (tmp_path / "shared").rglob("*"))


@pytest.mark.slow
def test_storage_that_is_down_fails_no_crawl(album, site, tmp_path):
    (blocked := tmp_path / "mount").touch()
    album.config["storage"] = {"url": blocked.as_uri()}
    album.run("deploy")
    options = ("--host", "a", "-o", tmp_path / "out/a.jsonl")
    [run] = album.json("run", *publish(site, 2), *options, exit=3)["runs"]
    assert (run["outcome"], run["items"], run["files_left"]["count"]) == ("done", 3, 6)
    assert "can't be used" in run["files_left"]["why"]

    blocked.unlink()
    assert album.json("items", "--run", run["id"], "--files", tmp_path / "out")["files"] == 6


TIDY = """
import os, shutil
from pathlib import Path

import scrapy
from scrapy.pipelines.files import FilesPipeline

class Sorting(FilesPipeline):
    def file_path(self, request, response=None, info=None, *, item=None):
        return "new/" + request.url.rpartition("/")[2]

    def file_downloaded(self, response, request, info, *, item=None):
        if not request.url.endswith("gif"):
            return super().file_downloaded(response, request, info, item=item)
        Path("media/own.gif").write_bytes(response.body)

    def item_completed(self, results, item, info):
        os.makedirs(f"media/{item['to']}")
        for name in item["keep"]:
            shutil.move(f"media/new/{name}", f"media/{item['to']}/{name}")
        return item

class Later:
    def process_item(self, item, spider=None):
        if item["to"] == "sorted":
            os.remove("media/new/junk")
            shutil.copy("media/sorted/last", "media/copy")
        else:
            os.rename("media/draft", "media/done")
            Path("media/state.new").touch()
            os.replace("media/state.new", "media/state")
        return item

class Tidy(scrapy.Spider):
    name = "tidy"
    custom_settings = {"FILES_STORE": "media", "ITEM_PIPELINES": {Sorting: 1, Later: 2}}

    def __init__(self, url, **kwargs):
        super().__init__(**kwargs)
        self.url, self.start_urls = url, [url + "/first"]

    def parse(self, response):
        urls = [f"{self.url}/{name}" for name in ("first", "junk", "gif", "last")]
        yield {"file_urls": urls, "to": "sorted", "keep": ["first", "last"]}
        yield response.follow("/other", self.other)

    def other(self, response):
        yield {"file_urls": [response.url], "to": "draft", "keep": ["other"]}
"""

ZIPPED = """
import subprocess

class Zipping:
    def process_item(self, item, spider=None):
        for file in item["files"]:
            subprocess.run(["gzip", "-kn", file["path"]], cwd="media/papers", check=True)
        return item

Album.custom_settings["ITEM_PIPELINES"][Zipping] = 3
"""

PAPERS = """
from scrapy_redis.spiders import RedisSpider

class Papers(RedisSpider):
    name = "papers"
    custom_settings = {
        "FILES_STORE": "media",
        "ITEM_PIPELINES": {
            "scrapy.pipelines.files.FilesPipeline": 1, "scrapy_redis.pipelines.RedisPipeline": 2
        },
    }

    def parse(self, response):
        yield {"file_urls": response.json()}
"""
