"""Running and trying a spider on the pages that an earlier run kept."""

import json
from collections import Counter
from itertools import count
from urllib.parse import parse_qs

import pytest

from fleet import Fleet
from fleet.runs.pages import pages_of
from tests.commands.test_pages import serve_everything, serve_products
from tests.guarantees.test_parity import start_zoo
from tests.support.released import Released
from tests.support.servers import host_lets_start_allow_domains
from tests.support.site import links
from tests.support.web import Reply

PRODUCTS = {f"/p{n}": {"name": f"product {n}", "price": n} for n in range(1, 13)}
PRODUCT = "return response.json() or None"

RACE = """
import scrapy
from scrapy.utils.defer import maybe_deferred_to_future
from twisted.internet.task import deferLater

DAWDLER = 'early'
DEAD_END = None

class Race(scrapy.Spider):
    name = "race"

    def __init__(self, url, **kwargs):
        super().__init__(**kwargs)
        self.start_urls = [url]

    async def parse(self, response, parent=None):
        from twisted.internet import reactor

        if (name := response.url.rpartition("/")[2]).startswith("both"):
            yield {"from": parent}
        if name == DAWDLER:
            await maybe_deferred_to_future(deferLater(reactor, 1))
        for href in response.css("a::attr(href)").getall() if name != DEAD_END else ():
            yield response.follow(href, cb_kwargs={"parent": name})
"""


def run(rig, *options, exit=0):
    [result] = rig.json("run", *options, exit=exit)["runs"]
    return result


def items(rig, result):
    rig.run("items", "--run", result["id"], "-o", file := rig.folder / "items.jsonl")
    found = [json.loads(line) for line in file.read_text().splitlines()]
    file.unlink()
    return found


def tally(found):
    return Counter(json.dumps(item, sort_keys=True) for item in found)


def reasons(rig, result):
    failed = rig.json("failed", "--run", result["id"])
    return {group["reason"]: group["count"] for group in failed["reasons"]}


def rewrite(rig, old, new, path="kept/spiders.py"):
    source = (rig.project / path).read_text()
    assert old in source
    rig.write(path, source.replace(old, new))


def broken(rig):
    return [each["id"] for each in rig.json("runs", "--broken")["runs"]]


def replayed(rig, site, first, *options):
    """A replay of that run, which must give its items and send nothing."""
    site.requests.clear()
    again = run(rig, first["spider"], "--replay", first["id"], *options)
    assert site.requests == []
    assert tally(items(rig, again)) == tally(items(rig, first)) != Counter()
    assert again["replay_of"] == first["id"]
    return again


def test_every_kind_of_download_replays_with_no_request_and_no_wait(kept, site):
    serve_everything(site)
    first = run(kept, "everything", "--keep-pages")
    # Any of these would keep the replay from ending.
    waits = {"DOWNLOAD_DELAY": 3600, "AUTOTHROTTLE_ENABLED": True, "HTTPCACHE_ENABLED": True}
    waits["HTTPCACHE_DIR"] = str(cache := kept.folder / "cache")
    kept.config["spiders"]["*"] = {"args": {"site": "http://127.0.0.1:1"}, "settings": waits}
    kept.config["spiders"]["*"]["rate_limit"] = 0.001
    again = replayed(kept, site, first, "--timeout", 120)
    assert reasons(kept, again) == reasons(kept, first) == {"callback raised JSONDecodeError": 1}
    assert not cache.exists()
    assert again["kept_pages"] == 1  # Only the sample of its own failure.


def serve_accounts(site):
    """Each account has a cursor of its own, and a form that wants the value of its cookie."""
    cursors = {"ann": count(1), "bob": count(1)}

    def user(request):
        return request.headers["Cookie"].partition("session=")[2][:3]

    def sign_in(request):
        name = parse_qs(request.body.decode())["user"][0]
        cookie = {"Set-Cookie": f"session={name}-has-a-long/secret", "Location": "/account"}
        return Reply(status=302, headers=cookie)

    site.routes |= {
        "/login": sign_in,
        "/account": lambda got: Reply(user(got), headers={"Set-Cookie": f"csrf={user(got) * 4}"}),
        "/orders": lambda got: Reply(f"{user(got)} {next(cursors[user(got)])}"),
        "/export": lambda got: Reply(f"{user(got)} exports {got.body[:8].decode()}"),
    }


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 3])
def test_two_accounts_with_cursors_timestamps_and_a_cookie_in_a_form(kept, site, workers):
    serve_accounts(site)
    first = run(kept, "accounts", "--keep-pages", "--workers", 4 - workers)
    assert len(items(kept, first)) == 2 * 7
    again = replayed(kept, site, first, "--workers", workers)
    assert (again["failed"], again["warnings"]) == (0, [])
    if workers > 1:  # A request that is made again after a crash gets the same page of its cursor.
        crash = f"""
        if response.text == "ann 3" and not os.path.exists({str(kept.folder / "crashed")!r}):
            open({str(kept.folder / "crashed")!r}, "w").close()
            os._exit(1)"""
        rewrite(kept, "def orders(self, response):", f"def orders(self, response):{crash}")
        rewrite(kept, "import time", "import os\nimport time")
        kept.config["spiders"]["accounts"] = {"share": True}
        kept.run("deploy")
        replayed(kept, site, first, "--workers", 2)
        assert (kept.folder / "crashed").exists()
    else:
        rewrite(kept, '"/export"', '"/other"')
        kept.run("deploy")
        lacking = run(kept, "accounts", "--replay", "last", "--fetch-missing")
        assert (reasons(kept, lacking), site.requests) == ({"not kept": 2}, [])


@pytest.mark.slow
def test_a_replay_repairs_its_own_night_and_no_later_one(kept, site):
    kept.config["spiders"]["catalog"] = {"keep_pages": True, "expect": {"filled": {"price": 1}}}
    kept.config["spiders"]["catalog"]["args"] = {"since": "{last_success|2026-01-01}"}
    assert (
        "No run of catalog has kept"
        in kept.run("run", "catalog", "--replay", "last", exit=2).stderr
    )
    serve_products(site, {path: {"cost": each["price"]} for path, each in PRODUCTS.items()})
    older, later = (run(kept, "catalog", exit=5) for _ in range(2))
    rewrite(kept, PRODUCT, 'return {"price": response.json()["cost"]}')
    kept.run("deploy")
    site.requests.clear()
    store = Fleet.load(kept.inventory).store

    repair = run(kept, "--replay", older["id"])
    assert broken(kept) == [later["id"]]
    output = kept.folder / "prices.csv"
    last = run(kept, "catalog", "--replay", "last", "-o", output)
    assert (last["replay_of"], last["args"], site.requests) == (later["id"], later["args"], [])
    assert sorted(map(int, output.read_text().split()[1:])) == list(range(1, 13))
    assert broken(kept) == []
    assert kept.json("runs", "--run", later["id"])["runs"][0]["repaired_by"] == last["id"]
    shown = kept.run("runs", "--run", later["id"], columns=300).output
    assert "has repaired it" in shown and "--accept" not in shown

    again = run(kept, "--replay", repair["id"])  # Which stands for the run that it replayed.
    [series] = {key.decode().rpartition(":")[2] for key in kept.redis.scan_iter("*baseline*")}
    assert store.series.baseline(series).id == last["id"]
    assert [each.id for each in store.series.good_runs(series).latest] == [last["id"], again["id"]]
    [(_, success)] = [p for p in kept.redis.zscan_iter(store.names.progress) if b" " not in p[0]]
    assert success == pytest.approx(store.runs.find(later["id"]).created_at, abs=0.01)


@pytest.mark.slow
def test_what_was_not_kept_fails_or_is_fetched_when_asked(kept, site):
    serve_products(site, PRODUCTS)
    site.routes["/new"] = Reply('{"name": "new"}', headers={"Content-Type": "application/json"})
    first = run(kept, "catalog", "--keep-pages")
    more = 'response.follow("/new", self.product, errback=self.failed)'
    old = 'response.follow_all(css="a", callback=self.product)'
    rewrite(kept, old, f"[*{old}, {more}]")
    kept.append("kept/spiders.py", "Catalog.failed = Everything.failed")
    kept.run("deploy")
    site.requests.clear()

    again = run(kept, "catalog", "--replay", "last")
    assert (again["items"], reasons(kept, again)) == (12, {"not kept": 1})
    told = kept.run("failed", "--run", again["id"]).stdout
    assert "--fetch-missing" in told and "fleet retry" not in told
    kept.run("retry", "--run", again["id"])
    kept.run("wait", "--run", again["id"])
    assert (reasons(kept, again), site.requests) == ({"not kept": 1}, [])

    kept.config["spiders"]["catalog"] = {"rate_limit": 0.01}  # Kept pages take no permit.
    fetched = run(kept, "catalog", "--replay", "last", "--fetch-missing", "--timeout", 120)
    assert (fetched["items"], fetched["failed"], site.requests) == (13, 0, ["/new"])

    fleet = Fleet.load(kept.inventory)
    fleet.storage.delete(fleet.storage.list("pages/"))
    assert pages_of(fleet, fleet.store.runs.find(first["id"])).count()[0] == 0
    refused = kept.run("run", "catalog", "--replay", "last", exit=2, columns=300)
    assert "has none of its pages left" in refused.stderr


@pytest.mark.slow
def test_pipelines_are_off_unless_asked_for_and_that_is_said(plain, site):
    site.grow(21)
    site.routes["/0"] = links()
    first = run(
        plain,
        "deduplicated",
        "-a",
        f"site={site.url}",
        "--keep-pages",
        "-o",
        plain.folder / "a.jsonl",
    )
    off = run(plain, "deduplicated", "--replay", "last")
    assert (first["items"], off["items"]) == (5, 20)
    [finding] = off["findings"]
    assert (finding["check"], "DropsSeenIds" in finding["cause"]) == ("pipelines-off", True)
    on = run(plain, "--replay", first["id"], "--pipelines", "-o", plain.folder / "b.jsonl")
    before, after = ((plain.folder / f"{name}.jsonl").read_text().splitlines() for name in "ab")
    assert sorted(before) == sorted(after)
    assert on["findings"] == []

    for name in "ab":  # The run's own file, and any other that has rows.
        output = plain.folder / f"{name}.jsonl"
        said = plain.run("run", "--replay", first["id"], "-o", output, exit=2, columns=500).stderr
        assert "through DropsSeenIds" in said and "Add --pipelines" in said
    assert run(plain, "--replay", first["id"], "-o", plain.folder / "raw.jsonl")["items"] == 20
    # What it gave without pipelines is no measure for the next night.
    assert run(plain, "deduplicated", "-a", f"site={site.url}")["outcome"] == "done"


@pytest.mark.slow
def test_a_replay_neither_repeats_nor_loses_the_rows_of_its_output(kept, site):
    serve_products(site, PRODUCTS)
    table, growing, whole = (kept.folder / name for name in ("a.db", "all.jl", "night.jl"))

    def refusal(first, output):
        return kept.run("run", "--replay", first["id"], "-o", output, exit=2, columns=500).stderr

    first = run(kept, "catalog", "--keep-pages", "-o", table)
    assert "would add them again" in refusal(first, table)
    first = run(kept, "catalog", "--keep-pages", "-o", growing, "--append")
    assert "would replace all that is there" in refusal(first, growing)
    first = run(kept, "catalog", "--keep-pages", "-o", whole)
    assert run(kept, "--replay", first["id"], "-o", whole)["items"] == 12
    # As if a worker had been killed before it stored a page.
    [bits] = kept.redis.scan_iter(f"*:kept:{first['id']}:p*")
    kept.redis.setbit(bits, 100, 1)
    assert "with fewer rows" in refusal(first, whole)


@pytest.mark.slow
def test_odd_spiders_give_the_same_items_also_where_order_matters(plain, site):
    site.grow(21, children=3)
    site.routes["/1"] = links("/4", "/5", "/6", "/7", "/20")  # The first link to a page wins.
    spiders = ["closures", "ordered", "persistent", "pager", "gathering", "summing"]
    spiders += ["methodical", "verbatim"]
    if host_lets_start_allow_domains():
        spiders.append("widening")
    site.routes |= {f"/1?{query}": Reply() for query in ("a=1&b=2", "b=2&a=1")}
    args = ("-a", f"url={site.seed}", "-a", f"site={site.url}")
    first = plain.json("run", *spiders, *args, "--keep-pages")["runs"]
    site.requests.clear()
    result = plain.run("run", "--all", "--replay", "last", "--json", columns=500)
    assert "Left out, with no kept pages" in result.stderr
    again = {each["spider"]: each for each in json.loads(result.stdout)["runs"]}
    assert (sorted(again), site.requests) == (sorted(spiders), [])
    for each in first:
        assert tally(items(plain, again[each["spider"]])) == tally(items(plain, each)), each
        assert again[each["spider"]]["failed"] == each["failed"]


@pytest.mark.slow
def test_the_link_that_won_wins_again_unless_the_code_has_dropped_it(plain, site):
    site.routes = {"/0": links("/early", "/late"), "/both": Reply()}
    site.routes |= {f"/{name}": links(f"/both#{name}") for name in ("early", "late")}
    plain.write("plain/spiders/race.py", RACE)
    plain.run("deploy")
    first = run(plain, "race", "-a", f"url={site.url}/0", "--keep-pages")
    assert items(plain, first) == [{"from": "late"}]

    rewrite(plain, "DAWDLER = 'early'", "DAWDLER = 'late'", "plain/spiders/race.py")
    plain.run("deploy")
    replayed(plain, site, first)

    rewrite(plain, "DEAD_END = None", "DEAD_END = 'late'", "plain/spiders/race.py")
    plain.run("deploy")
    assert items(plain, run(plain, "race", "--replay", first["id"])) == [{"from": "early"}]


@pytest.mark.slow
def test_every_kind_of_item_is_written_to_the_same_bytes(kinds):
    kinds.run("run", "kinds", "picked", "odd", "--keep-pages", "-o", "first/{spider}.csv")
    kinds.run("run", "--all", "--replay", "last", "-o", "again/{spider}.csv")
    first, again = (
        {file.name: file.read_bytes() for file in (kinds.folder / name).glob("*.csv")}
        for name in ("first", "again")
    )
    assert first == again and len(first) == 3


@pytest.mark.slow
def test_seeds_siblings_and_a_page_limit_are_those_of_the_run(lab, site):
    site.grow(40)
    options = ("--url", site.seed, "--each", "n=1,2", "--max-pages", 8, "--keep-pages")
    first = lab.json("run", "tree", *options)["runs"]
    site.requests.clear()
    again = lab.json("run", "tree", "--replay", "last", "--workers", 2)["runs"]
    assert [each["replay_of"] for each in again] == [each["id"] for each in first]
    assert [(e["outcome"], e["args"]) for e in again] == [("page limit", {"n": n}) for n in "12"]
    urls = [sorted(item["url"] for item in items(lab, each)) for each in (*first, *again)]
    assert urls[:2] == urls[2:]
    assert len(lab.items()) == 16  # Its RedisPipeline got them only once.
    tried = lab.json("try", "tree", "--replay", "last", "--pages", 3)
    assert (tried["pages"], site.requests) == (3, [])


@pytest.mark.slow
def test_a_lasting_crawl_replays_from_its_first_pages_with_every_odd_request(lab, site):
    lab.config["defaults"] = {"keep_pages": True}
    start_zoo(lab, site, "select")
    lab.run("wait", "zoo", "--timeout", 120)
    lab.run("stop")
    first = lab.items("zoo")
    lab.redis.delete("zoo:items")
    site.requests.clear()
    again = run(lab, "zoo", "--replay", "last", "--pipelines")
    assert (tally(lab.items("zoo")), site.requests) == (tally(first), [])
    assert len(first) > 10 and "not kept" not in reasons(lab, again)


@pytest.mark.slow
def test_a_queued_replay_keeps_its_pages_and_an_older_fleet_sends_nothing(kept, site, tmp_path):
    serve_products(site, PRODUCTS)
    kept.config["spiders"]["catalog"] = {"keep_pages": 1, "keep_runs": 1}
    first = run(kept, "catalog", "-o", kept.folder / "first.jsonl")
    fleet = Fleet.load(kept.inventory)
    queued = run(kept, "catalog", "--replay", "last", "--detach", "--host", "b")
    kept.keep_hosts("a")  # So that it can't begin.
    run(kept, "catalog", "-o", kept.folder / "second.jsonl")
    assert pages_of(fleet, fleet.store.runs.find(first["id"])).count() == (14, 0)
    assert fleet.store.runs.is_kept(fleet.store.runs.find(first["id"]))

    site.requests.clear()
    kept.add_host(kept.servers["b"])
    kept.config["spiders"] = {"catalog": {"args": {"site": site.url}}}
    released = Released(tmp_path / "old", "4c110f4")
    rewrite(kept, PRODUCT, "return None")
    released.run(kept, "deploy")  # It runs no release that a later fleet built.
    waited = released.run(kept, "wait", "--run", queued["id"], "--json", exit=1)
    assert "this_run_needs_a_newer_fleet" in json.loads(waited)["run"]["detail"]
    assert site.requests == []


@pytest.mark.slow
def test_try_takes_one_kept_failure_with_its_callback_and_arguments(kept, site):
    serve_everything(site)
    run(kept, "everything")
    site.requests.clear()
    page = ("try", "everything", "--replay", "last", "--url")
    assert "has kept a page of" in kept.run(*page, f"{site.url}/home", exit=2).stderr
    fixed = 'return [{"day": day, "depth": response.meta["depth"]}, response.follow("/home")]'
    rewrite(kept, "day):\n        return response.json()", f"day):\n        {fixed}")
    tried = kept.json(*page, f"{site.url}/broken")
    assert (tried["items"], tried["pages"]) == ([{"day": "2026-01-31", "depth": 1}], 1)
    assert site.requests == []


@pytest.mark.slow
def test_try_all_tells_which_spiders_now_raise_or_leave_a_field_empty(kept, site):
    serve_products(site, PRODUCTS | {"/p1": {"name": "rare", "sale": True}})
    serve_accounts(site)
    kept.run("run", "catalog", "accounts", "--keep-pages")
    site.requests.clear()
    versions = [kept.versions(host) for host in "ab"]
    passed = kept.json("try", "--all", "--replay", "last")
    assert ([t["spider"] for t in passed["trials"]], passed["skipped"]) == (
        ["accounts", "catalog"],
        ["everything"],
    )

    rewrite(kept, PRODUCT, 'return response.json() | {"sale": None}')
    rewrite(kept, 'yield {"export": response.text}', "yield 1 / 0")
    output = kept.run("try", "--all", "--replay", "last", exit=5, columns=300).stdout
    assert "accounts: Its code raised an error on 2 page(s)." in output
    assert "catalog: sale is filled in 0% of its items, not 8.3%." in output
    assert site.requests == []
    assert [kept.versions(host) for host in "ab"] == versions
    assert Fleet.load(kept.inventory).store.runs.trials() == []

    rewrite(kept, 'css="a"', 'css="a.gone"')  # It reaches none of the pages that have items.
    output = kept.run("try", "catalog", "--replay", "last", exit=5, columns=300).stdout
    assert "name is filled in 0% of its items, not 100%." in output


@pytest.mark.slow
def test_try_fails_until_the_field_that_the_night_lost_is_back(kept, site):
    serve_products(site, PRODUCTS)
    run(kept, "catalog")
    serve_products(site, {path: {"name": "a", "cost": 1} for path in PRODUCTS})
    run(kept, "catalog", "--keep-pages", exit=5)
    output = kept.run("try", "catalog", "--replay", "last", exit=5, columns=300).stdout
    assert "price is filled in 0% of its items" in output
    rewrite(kept, PRODUCT, 'return response.json() | {"price": 1}')
    kept.run("try", "catalog", "--replay", "last")


REFUSED = {
    "run catalog --fetch-missing": "only for a replay",
    "run catalog --pipelines": "only for a replay",
    "run catalog --replay last -a x=1": "Leave out -a",
    "run catalog -s FLEET_REPLAY=x": "Give --replay",
    "run --replay last": "name the spiders",
    "run --replay nonesuch": "There is no run 'nonesuch'",
    "run --broken --replay last": "--broken repeats each run",
    "try": "name the spider to try",
    "try --all": "Give --replay last",
    "try catalog --replay last": "No run of catalog has kept its pages",
}


def test_what_makes_no_sense_is_refused(kept):
    for command, said in REFUSED.items():
        assert said in kept.run(*command.split(), exit=2, columns=300).stderr, command
