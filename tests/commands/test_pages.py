"""What runs and crawls keep of the site's responses, and looking at that."""

import gzip
import json
import os
import pty
import zlib
from collections import Counter
from itertools import count

import pytest
from fastwarc.warc import ArchiveIterator as FastArchiveIterator
from warcio import ArchiveIterator

from fleet import Fleet
from fleet.runs.pages import pages_of, runs_to_keep
from fleet.runs.record import schedule_of
from fleet.store.project.supervision import ScheduleState
from fleet.supervisor.schedules import _queue_runs
from tests.support.site import links, redirect
from tests.support.waiting import wait_for
from tests.support.web import Reply

BINARY = bytes(range(256))
JSON = {"Content-Type": "application/json"}
HOSTILE = "<script>alert(1)</script>\x1b]0;title\x07"


def serve_everything(site):
    cursor, flaky = count(1), iter([503])
    cookie = {"set-cookie": "session=cookie-of-the-site; Path=/", "X-Echo": "cookie-of-the-site"}
    site.routes |= {
        "/home": Reply("home", headers={"Content-Type": "text/html", **cookie}),
        "/moved": redirect("/landed"),
        "/landed": Reply("landed"),
        "/flaky": lambda request: Reply("flaky", next(flaky, 200)),
        "/zipped": Reply(gzip.compress(b"unzipped"), headers={"Content-Encoding": "gzip"}),
        "/binary": Reply(BINARY, headers={"Content-Type": "image/png"}),
        "/again": Reply("not rendered"),
        "/hangs-up": lambda request: None,
        "/broken": Reply(HOSTILE),
        "/cursor": lambda request: Reply(str(next(cursor))),
        "/search": lambda request: Reply(request.body[:6]),
        "/me": lambda request: Reply(
            request.headers["Authorization"][-3:],
            headers={"X-Echo": request.headers["Authorization"]},
        ),
        "/awaited": Reply("awaited"),
    }


def serve_products(site, products):
    site.routes["/0"] = links(*products)
    for path, product in products.items():
        is_reply = isinstance(product, Reply)
        site.routes[path] = product if is_reply else Reply(json.dumps(product), headers=JSON)


def listed(rig, *args):
    return rig.json("pages", *args)["pages"]


def stored_text(rig):
    """All that storage holds, uncompressed."""
    storage, text = Fleet.load(rig.inventory).storage, b""
    for name in storage.list("pages/"):
        rest = storage.get(name)
        while rest:
            text += (stream := zlib.decompressobj()).decompress(rest)
            rest = stream.unused_data
    return text


def test_keep_pages_keeps_every_download_and_no_secret(kept, site, tmp_path):
    serve_everything(site)
    [run] = kept.json("run", "everything", "--keep-pages")["runs"]

    pages = listed(kept, "everything")
    seen = Counter((p["method"], p["url"].removeprefix(site.url), p["status"]) for p in pages)
    plain = ["/home", "/landed", "/flaky", "/zipped", "/binary", "/rendered", "/again", "/broken"]
    plain += ["/awaited", *["/cursor"] * 3, *["/me"] * 2]
    others = [("/robots.txt", 404), ("/moved", 302), ("/flaky", 503), *[("/hangs-up", None)] * 2]
    assert seen == Counter(
        [("GET", path, 200) for path in plain]
        + [("GET", *each) for each in others]
        + [("POST", "/search", 200)] * 2
    )
    assert (run["kept_pages"], run["unkept_pages"]) == (len(pages), 0)

    def body(path):
        return kept.run("pages", "--run", run["id"], "--url", site.url + path).stdout_bytes

    assert body("/zipped") == b"unzipped"
    assert body("/binary") == BINARY
    assert body("/rendered") == "<p>gerendert ü</p>".encode("latin-1")
    assert body("/again") == b"<p>rendered again</p>"
    assert body("/broken") == HOSTILE.encode()
    home = kept.json("pages", "everything", "--url", f"{site.url}/home")
    assert (home["status"], home["body"]) == (200, "home")
    assert home["headers"]["Set-Cookie"] == ["session=***; Path=/"]
    fleet = Fleet.load(kept.inventory)
    assert fleet.pages("everything", url=f"{site.url}/binary").content == BINARY
    errors = {"/hangs-up": "gave no response", "/hom": "has kept no page"}
    for path, said in errors.items():
        assert said in kept.run("pages", "everything", "--url", site.url + path, exit=1).stderr

    stored = stored_text(kept)
    assert b"unzipped" in stored
    for secret in (b"cookie-of-the-site", b"token-of-", b"hunter2-in-body"):
        assert secret not in stored

    # What a replay goes by
    reader = pages_of(fleet, fleet.store.runs.find(run["id"]))
    entries, replies = sorted(reader.entries(), key=lambda entry: entry.time), {}
    for entry in entries:
        found = (reader.read(each).reply for each in entries if each[:3] == entry[:3])
        replies.setdefault(entry.url.removeprefix(site.url), set()).add(
            tuple(reply and (reply.status, reply.body) for reply in found)
        )
    assert replies["/cursor"] == {((200, b"1"), (200, b"2"), (200, b"3"))}
    assert replies["/flaky"] == {((503, b"flaky"), (200, b"flaky"))}
    assert replies["/search"] == {((200, b"page=1"),), ((200, b"page=2"),)}
    assert replies["/me"] == {((200, b"ann"),), ((200, b"bob"),)}
    assert replies["/again"] == {((200, b"not rendered"),)}
    rendered, broken = (reader.read(*reader.at(site.url + p)) for p in ("/rendered", "/broken"))
    assert (rendered.was_sent, broken.was_sent, broken.callback) == (False, True, "broken")

    [[failure]] = (reason["requests"] for reason in kept.json("failed", "everything")["reasons"])
    assert f"fleet pages --id {failure['page']}" in kept.run("failed", "everything").stdout
    assert kept.run("pages", "--id", failure["page"]).stdout == HOSTILE

    master, slave = pty.openpty()
    with os.fdopen(master, "rb", 0) as screen, os.fdopen(slave, "wb") as terminal:
        assert kept.spawn("pages", "--id", failure["page"], stdout=terminal).wait(120) == 0
        assert screen.readline().rstrip() == HOSTILE.encode("unicode_escape")

    file = tmp_path / "out" / "pages.warc.gz"
    assert kept.json("pages", "everything", "-o", file)["written"] == len(pages) - 2
    assert "--overwrite" in kept.run("pages", "everything", "-o", file, exit=2).stderr
    bodies = []
    with file.open("rb") as stream:
        for record in ArchiveIterator(stream, check_digests="raise"):
            bodies.append(record.content_stream().read())
            assert record.digest_checker.passed
            assert record.rec_headers.protocol == "WARC/1.1"
    assert {b"unzipped", BINARY, b"page=2", b"not rendered", b"<p>rendered again</p>"} < {*bodies}
    with file.open("rb") as stream:
        checked = [
            (record.verify_block_digest(), record.is_http)
            for record in FastArchiveIterator(stream, parse_http=False)
        ]
    assert Counter(checked) == {(True, True): len(pages) - 2, (True, False): 2}
    with file.open("rb") as stream:
        assert all(r.verify_payload_digest() for r in FastArchiveIterator(stream) if r.is_http)

    kept.run("reset", "--run", run["id"], "--yes")
    assert not fleet.storage.list("pages/")
    assert not kept.redis.keys("*:crawl:*:kept:*")


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_with_nothing_set_a_run_keeps_what_went_wrong(kept, site, workers):
    whole = {f"/p{n}": {"name": "a", "price": n} for n in range(40)}
    serve_products(site, whole)
    [healthy] = kept.json("run", "catalog", "--workers", workers)["runs"]
    assert (healthy["kept_pages"], listed(kept, "catalog")) == (0, [])

    broken = {f"/b{n}": Reply(f"<p>{n}</p>") for n in range(30)}
    serve_products(site, {path: {"name": "a"} for path in whole} | broken)
    [run] = kept.json("run", "catalog", "--workers", workers, "-a", "night=", exit=0)["runs"]
    assert Counter(p["why"] for p in listed(kept, "catalog")) == {
        "callback raised JSONDecodeError": 20
    }
    [reason] = kept.json("failed", "catalog")["reasons"]
    assert Counter(bool(request["page"]) for request in reason["requests"]) == {True: 20, False: 10}
    assert "fleet pages --id" in kept.run("failed", "catalog", "--limit", 1).stdout

    # With the arguments of the healthy run, it is judged by that one's fields.
    [run] = kept.json("run", "catalog", "--workers", workers, exit=5)["runs"]
    lacking = {p["url"] for p in listed(kept, "catalog") if p["why"] == "lacks price"}
    assert 3 <= len(lacking) <= 3 * workers
    [check] = (check for check in run["checks"] if check["name"] == "filled.price")
    assert set(check["urls"]) <= lacking
    assert kept.run("pages", "catalog", "--url", check["urls"][0]).stdout == '{"name": "a"}'

    serve_products(site, {path: {} for path in whole})
    kept.run("run", "catalog", "--workers", workers, exit=5)
    assert [page["why"] for page in listed(kept, "catalog")] == ["no items"] * 3


@pytest.mark.slow
def test_keep_pages_counts_runs_and_samples_go_only_with_their_run(kept, site):
    serve_products(site, {"/1": {"name": "a"}, "/2": {"name": "b"}, "/bad": Reply()})
    kept.config["defaults"] = {"keep_pages": 1}
    kept.config["project"]["keep_runs"] = 2
    first, second = (kept.json("run", "catalog", "-o", f"{kept.folder}/i.jl") for _ in range(2))
    [first], [second] = first["runs"], second["runs"]
    assert [page["url"] for page in listed(kept, "--run", first["id"])] == [f"{site.url}/bad"]
    assert len(listed(kept, "--run", second["id"])) == 5

    kept.config["spiders"]["catalog"] = {"keep_pages": False}
    [third] = kept.json("run", "catalog", "-o", f"{kept.folder}/i.jl")["runs"]
    assert third["kept_pages"] == 1
    names = Fleet.load(kept.inventory).storage.list("pages/")
    assert {name.split("/")[2] for name in names} == {second["id"], third["id"]}


@pytest.mark.slow
def test_storage_that_is_down_fails_no_crawl_and_is_counted(kept, site):
    serve_products(site, {"/1": {"name": "a"}})
    (kept.folder / "file").touch()
    kept.config["storage"] = {"url": (kept.folder / "file" / "below").as_uri()}
    kept.run("deploy")
    ran = kept.run("run", "catalog", "--keep-pages")
    assert "3 of its pages could not be kept" in ran.output
    pages = kept.json("pages", "catalog")
    assert (pages["kept"], pages["not_kept"]) == (0, 3)


@pytest.mark.slow
def test_after_a_crash_each_finished_page_is_kept_or_counted(kept, site):
    serve_products(site, {f"/p{n}": {"name": str(n) * 20_000} for n in range(150)})
    site.hold_after(80)
    command = kept.spawn("run", "catalog", "--keep-pages", "--workers", 2, "-s", "ROBOTSTXT_OBEY=0")
    wait_for(lambda: site.waiting and kept.redis.keys("*:crawl:*:kept:*"))
    kept.kill_workers("a", "b")
    site.release()
    assert command.wait(120) == 0, command.communicate()

    [run] = kept.json("runs")["runs"]
    urls = [page["url"] for page in listed(kept, "catalog")]
    assert run["kept_pages"] + run["unkept_pages"] == run["pages"] == 151
    assert len(set(urls)) == len(urls) == run["kept_pages"]


@pytest.mark.slow
def test_a_lasting_crawl_keeps_pages_for_each_start(lab, site):
    lab.keep_hosts("a")
    lab.config["spiders"]["tree"] = {"keep_pages": True}
    site.grow(3)
    lab.start("tree", "--url", site.seed, "--url", f"{site.url}/gone", "--wait", exit=None)
    first = lab.json("pages", "tree")
    assert {page["url"] for page in first["pages"]} == {*site.pages, f"{site.url}/gone"}
    assert first["not_kept"] == 0

    lab.start("tree", "--url", f"{site.url}/gone-too", "--wait", exit=None)
    second = lab.json("pages", "tree")
    assert second["run"] != first["run"]
    assert [(page["url"], page["why"]) for page in second["pages"]] == [
        (f"{site.url}/gone-too", "HTTP 404")
    ]
    [reason] = lab.json("failed", "tree")["reasons"]
    assert {request["page"].split(".")[0] for request in reason["requests"]} == {
        first["run"],
        second["run"],
    }


def test_a_schedule_wins_over_the_spider_and_that_over_the_defaults(plain):
    plain.config["defaults"] = {"keep_pages": True}
    plain.config["spiders"] = {"wal*": {"keep_pages": 5}}
    nightly = {"command": "run", "spider": "walk", "cron": "@daily"}
    given = {"same": {}, "more": {"keep_pages": 7}, "off": {"keep_pages": False}}
    plain.config["schedules"] = {name: nightly | keys for name, keys in given.items()}
    fleet = Fleet.load(plain.inventory)
    for schedule in fleet.inventory.schedules.values():
        _queue_runs(fleet, schedule, ScheduleState(due=fleet.store.now()))
    kept_for = {schedule_of(run): runs_to_keep(fleet, run) for run in fleet.store.runs.latest()}
    assert kept_for == {"same": 5, "more": 7, "off": 0}
    assert fleet.inventory.spider("other").keep_pages == 3

    plain.config["defaults"] = {"keep_pages": "yes"}
    assert "true, false or a number of runs" in plain.run("pages", "walk", exit=2).stderr


@pytest.mark.slow
def test_what_the_http_cache_answers_is_kept(kept, site):
    zipped = Reply(gzip.compress(b'{"name": "a"}'), headers=JSON | {"Content-Encoding": "gzip"})
    serve_products(site, {"/1": redirect("/2")})
    site.routes["/2"] = zipped
    cache = "-s", "HTTPCACHE_ENABLED=1", "-s", f"HTTPCACHE_DIR={kept.folder / 'cache'}"
    kept.run("run", "catalog", *cache)
    kept.run("run", "catalog", *cache, "--keep-pages")
    assert set(site.hits.values()) == {1}
    pages = [
        (page["url"].removeprefix(site.url), page["status"]) for page in listed(kept, "catalog")
    ]
    assert sorted(pages) == [("/0", 200), ("/1", 302), ("/2", 200), ("/robots.txt", 404)]
    assert kept.run("pages", "catalog", "--url", f"{site.url}/2").stdout == '{"name": "a"}'
