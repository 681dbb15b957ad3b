"""What a run's changes say, when an item counts as removed, and in what order they come."""

import json
import random
import sqlite3
from collections import Counter
from contextlib import closing, suppress
from dataclasses import replace
from itertools import count, pairwise
from threading import Event

import pytest

from fleet.changes import lines
from fleet.crawls.crawl import Crawl
from fleet.outputs import disk
from fleet.outputs.file import FileSink
from fleet.outputs.sql import SqlSink
from fleet.runs import changes
from fleet.runs.output import reopened_changes
from fleet.runs.record import history_of
from fleet.runs.writer import OutputWriter
from fleet.storage import Storage
from fleet.store import trail
from fleet.store.crawl.items import Cursor
from fleet.store.project.changes import EditionRecords
from fleet.store.project.replay import REPLAY, Replay
from fleet.store.project.run_records import Runs
from tests.store import test_run_outputs
from tests.support import item_rig
from tests.support.changes import MISSED, Nights, applied, page, summary
from tests.support.item_rig import read

shop, outputs = item_rig.shop, test_run_outputs.outputs


@pytest.fixture
def nights(shop):
    return Nights(shop)


def home(*items):
    return {"/": page(*items)}


def removed(*skus):
    return [("removed", sku) for sku in skus]


def test_values_are_compared_as_json_and_before_has_what_differs(nights):
    nights.configure(ignore_changes=["seen", "offers.seen"])
    same = {"sku": 1, "n": 1, "nan": float("nan"), "in": {"a": 1, "b": 2}, "seen": 1}
    same["offers"] = [{"price": 5, "seen": 1}]
    old = {"sku": 2, "flag": 1, "lost": "x", "null": None, "same": "é", "seen": 1}
    gone = {"sku": 3, "seen": 1}
    assert summary(nights.night(home(same, old, gone))) == [("added", n) for n in (1, 2, 3)]

    same = dict(reversed(same.items())) | {"n": 1.0, "in": {"b": 2, "a": 1}, "seen": 2}
    same["offers"] = [{"seen": 2, "price": 5.0}]
    new = {"sku": 2, "flag": True, "found": 0, "same": "é", "seen": 2}
    before = {"flag": 1, "lost": "x", "null": None, "found": None}
    assert nights.night(home(same, new, gone | {"seen": 2})) == [
        {"change": "changed", "item": new, "before": before}
    ]
    assert nights.night(home(same, new)) == [{"change": "removed", "item": gone, "before": {}}]
    assert nights.night(home(same, new)) == []


def test_keys_may_be_nested_or_lacking_and_the_first_repeat_counts(nights):
    nights.configure(unique=["shop.id", "sku"])
    a, b = ({"sku": 1, "shop": {"id": name}} for name in "ab")
    keyless = [{"sku": 1, "n": n} for n in range(2)]
    first = nights.night(home(a, b, a | {"n": 9}, *keyless))
    assert Counter(json.dumps(r["item"]) for r in first) == Counter(
        map(json.dumps, [a, b, *keyless])
    )
    second = nights.night(home(a, b | {"n": 1}, keyless[0], {"sku": 1, "n": 5}))
    assert summary(second) == [("added", 1), ("changed", 1), ("removed", 1)]
    assert second[0] == {"change": "removed", "item": keyless[1], "before": {}}


def test_new_rules_are_applied_to_what_was_published(nights):
    nights.configure(unique=["shop", "sku"], ignore_changes="stock")
    items = [{"shop": shop, "sku": sku, "stock": 1} for shop, sku in ("a1", "b1", "a2", "a3")]
    nights.night(home(*items))
    items[2]["stock"] = 2
    assert nights.night(home(*items)) == []
    nights.configure(unique="sku", ignore_changes=[])
    records = {record["item"]["sku"]: record for record in nights.night(home(*items))}
    # Its reader had two items with the key "1", and may have kept either.
    assert summary(records.values()) == [("changed", "1"), ("changed", "2")]
    assert records["2"]["before"] == {"stock": 1}


def test_a_late_run_does_not_bring_its_old_rules_back(nights):
    nights.night(home(1), checks=MISSED)
    rejected, items = nights.last, [{"shop": shop, "sku": 1} for shop in "ab"]
    nights.configure(unique=["shop", "sku"])
    nights.night(home(*items))
    nights.fleet.runs(accept=rejected.id).check()
    assert nights.night(home(*items)) == []


SITE = {
    "/": page(links=["/toys", "/books", "/old", "/broken"]),
    "/toys": page(1, links=["/toy/2", "/toy/3"]),
    "/toy/2": page(2),
    "/toy/3": page(3),
    "/books": page(4, 5, 7),
    "/old": page(6, 7),
    "/broken": page(status=500),
}


@pytest.mark.parametrize(
    ("tonight", "gone"),
    [
        ({"/books": page(4, 7)}, [5]),
        ({"/toys": page(1, links=["/toy/2"])}, [3]),
        ({"/": page(links=["/books", "/old", "/broken"])}, [1, 2, 3]),
        ({"/toy/2": page(status=404), "/toy/3": page(status=503)}, [2]),
        ({"/toys": page(status=500), "/books": page(4, 7)}, [5]),
        ({"/toys": page(status=404)}, [1]),
        ({"/old": page(to="/new"), "/new": page(status=500), "/books": page(4)}, [5]),
        ({"/old": page(to="/books")}, [6]),
    ],
)
def test_only_evidence_removes_an_item_and_the_rest_wait_for_it(nights, tonight, gone):
    nights.night(SITE)
    assert summary(nights.night(SITE | tonight)) == removed(*gone)
    assert nights.night(SITE | tonight) == []
    assert summary(nights.night(home())) == removed(*sorted({*range(1, 8)} - {*gone}))
    history = history_of(nights.fleet, nights.last).last_for(nights.last)
    assert (history.items, history.pages) == (0, 3)


@pytest.mark.parametrize(
    "cut",
    [
        {"outcome": "page limit"},
        {"close_reason": "closespider_timeout"},
        {"seeded_from": "other", "start": "/books"},
        "count:dropped:excluded",
        "count:dropped:max_pages_per_site",
    ],
)
def test_a_run_that_left_pages_out_removes_nothing(nights, cut):
    nights.night(SITE)
    run = nights.ended(SITE | home(9), **({} if isinstance(cut, str) else cut))
    if isinstance(cut, str):
        nights.rig.redis.hset(nights.fleet.store.names.crawl(run.crawl).state, cut, 1)
    [run] = nights.finish(run)
    assert (run.changes.counts.removed, run.changes.counts.unconfirmed > 3) == (0, True)
    assert summary(nights.night(SITE | {"/old": page(7)}))[0] == ("removed", 6)


def test_a_run_with_a_date_sees_only_a_window_which_counts_even_if_late(nights):
    nights.configure(args={"since": "{last_success}"})
    nights.night(home(1))
    nights.night(home(2, {"sku": 3, "n": 1}), checks=MISSED)
    rejected = nights.last
    assert summary(nights.night(home({"sku": 3, "n": 2}))) == [("added", 3)]
    nights.fleet.runs(accept=rejected.id).check()
    assert summary(nights.records_of(*nights.finish(rejected))) == [("added", 2)]


@pytest.mark.parametrize("has_details", [False, True])
def test_an_entry_that_may_have_shifted_to_a_failed_page_stays(nights, has_details):
    def listing(*pages, broken=None):
        site = {f"/item/{sku}": page(sku) for skus in pages for sku in skus}
        for number, skus in enumerate(pages):
            links = [f"/?page={n}" for n in range(1, len(pages))]
            links += [f"/item/{sku}" for sku in skus] * has_details
            status = 500 if number == broken else 200
            site[f"/?page={number}" if number else "/"] = page(
                *skus * (not has_details), links=links, status=status
            )
        return site

    nights.night(listing([2, 3], [4, 5], [6, 7]))
    assert summary(nights.night(listing([1, 2], [3, 4], [6, 7], broken=1))) == [("added", 1)]
    # The page has not only just failed, so it no longer holds up other removals.
    assert summary(nights.night(listing([1, 2], [3, 4], [7], broken=1))) == removed(6)
    assert summary(nights.night(listing([1, 2], [4], [7]))) == removed(3, 5)


@pytest.mark.parametrize("hubs", [["/north", "/south"], ["/south", "/north"]])
@pytest.mark.parametrize("nights_of_failure", [0, 2])
def test_an_item_stays_while_any_page_that_led_to_it_fails(nights, hubs, nights_of_failure):
    site = {"/": page(links=hubs), "/north": page(links=["/a", "/b"]), "/b": page(2)}
    site |= {"/south": page(links=["/more"]), "/more": page(links=["/a"])}
    site |= {"/a": page(1, links=["/", "/c"]), "/c": page(3, links=["/a"])}
    nights.night(site | {"/south": page(links=["/a"])} if hubs[0] == "/south" else site)
    site["/south"] = page(status=500)
    for _ in range(nights_of_failure):
        assert nights.night(site) == []
    site["/north"] = page()
    assert summary(nights.night(site)) == removed(2)
    assert nights.night(site) == []
    assert summary(nights.night(site | {"/south": page()})) == removed(1, 3)
    assert history_of(nights.fleet, nights.last).last_for(nights.last).pages == 5


def behind_a_form(token, *, failing=False, depth=1):
    """A chain of pages whose URLs have the token leads to an item."""
    urls = ["/", *(f"/ward/{step}?t={token}" for step in range(depth))]
    site = {url: page(links=[following]) for url, following in pairwise(urls)}
    return site | {urls[-1]: page(2, status=503 if failing else 200)}


@pytest.mark.parametrize("depth", [1, 3])
def test_an_item_stays_while_the_page_that_replaced_its_own_fails(nights, depth):
    nights.night(behind_a_form(0, depth=depth))
    for token in (1, 2, 3):
        assert nights.night(behind_a_form(token, failing=True, depth=depth)) == []
    assert nights.night(behind_a_form(4, depth=depth)) == []
    assert history_of(nights.fleet, nights.last).last_for(nights.last).pages == 3 + depth
    assert summary(nights.night(home())) == removed(2)


def linking(pages):
    return {"/": page(links=list(pages))} | pages


@pytest.mark.parametrize(("url", "nights_held"), [("/product/2?n={}", 7), ("/cart?n={}", 1)])
@pytest.mark.parametrize("is_rotating", [False, True])
def test_a_link_that_always_fails_holds_no_removal_up_for_long(
    nights, url, nights_held, is_rotating
):
    nights.night(linking({"/product/1?n=0": page(1)}))
    told = [
        summary(nights.night(linking({url.format(night * is_rotating): page(status=403)})))
        for night in range(12)
    ]
    assert told == [[]] * nights_held + [removed(1)] + [[]] * (11 - nights_held)
    assert history_of(nights.fleet, nights.last).last_for(nights.last).pages <= 4 + 7


@pytest.mark.parametrize("mended", [1, 2])
def test_a_successor_that_recovers_does_not_speak_for_another(nights, mended):
    nights.night(linking({f"/w/{n}?t=0": page(n) for n in (1, 2)}))
    failing = linking({f"/w/{n}?t=1": page(status=500) for n in (1, 2)})
    assert nights.night(failing) == []
    assert nights.night(failing | {f"/w/{mended}?t=1": page(mended)}) == []


def test_a_held_page_protects_all_that_it_linked_to(nights):
    nights.night(
        linking({"/n": page(links=["/a"]), "/s?t=0": page(links=["/a"])}) | {"/a": page(1)}
    )
    assert nights.night(linking({"/n": page(), "/s?t=1": page(status=500)})) == []


def test_a_successor_may_be_on_another_page_of_the_listing(nights):
    second = {"/?page=2": page(links=["/clerk"]), "/clerk": page(1)}
    nights.night({"/": page(links=["/?page=2"])} | second)
    assert nights.night(linking({"/?page=2": page(), "/officer": page(status=500)})) == []


@pytest.mark.parametrize(("then", "gone"), [(page(3), []), (page(status=500), [3])])
def test_any_other_new_page_that_fails_holds_a_removal_up_for_one_night(nights, then, gone):
    def jobs(**pages):
        return linking({f"/{name}": each for name, each in pages.items()})

    nights.night(jobs(clerk=page(3)))
    assert nights.night(jobs(officer=page(status=500))) == []
    assert summary(nights.night(jobs(officer=then, cart=page(status=403)))) == removed(*gone)


def test_a_successor_does_not_weaken_what_a_failed_page_protects(nights):
    tonight = SITE | {"/toys": page(status=500), "/books": page(4, 5, 7, links=["/toy/9"])}
    nights.night(SITE)
    for _ in range(3):
        assert nights.night(tonight | {"/toy/9": page(status=500)}) == []


def test_a_cursor_of_letters_does_not_hide_a_shift(nights):
    nights.night({"/": page(2, 3, links=["/?after=cy"]), "/?after=cy": page(4)})
    shifted = {"/": page(1, 2, links=["/?after=bo"]), "/?after=bo": page(status=403)}
    assert summary(nights.night(shifted)) == [("added", 1)]
    assert nights.night(shifted) == []


def test_a_chain_of_10000_pages_is_followed_in_small_groups(nights, monkeypatch):
    monkeypatch.setattr(lines, "GROUP_BYTES", 20_000)
    chain = {f"/{n}": page(n, links=[f"/{n + 1}"] * (n < 9999)) for n in range(10_000)}
    assert len(nights.night(chain, start="/0")) == 10_000
    assert nights.night(chain | {"/1": page(status=500)}, start="/0") == []
    assert summary(nights.night(chain | {"/1": page(1)}, start="/0")) == removed(*range(2, 10_000))


def test_a_file_is_replaced_unless_it_is_the_same_days_or_a_later_runs(nights):
    for to in ("c.jsonl", "{date}.jsonl"):
        nights.night(home(), to=to)
        nights.night(home(1), to=to)
        first = nights.last
        nights.night(home(1, 2, 3), to=to, checks=MISSED)
        rejected = nights.last
        assert rejected.changes.written is None
        nights.night(home(1, 2), to=to)
        accepted = nights.fleet.runs(accept=rejected.id).runs[0].changes
        assert (accepted.late, accepted.added) == (True, 0)
        expected = (
            [("added", 2)] if to == "c.jsonl" else [("added", 1), ("added", 2), *removed(1, 2, 3)]
        )
        assert summary(nights.records_of(nights.last)) == expected
        assert ("added", 3) in summary(nights.night(home(1, 2, 3), to=to))
    again = nights.rig.run("items", "--run", first.id, "--changes", "-").stdout
    assert json.loads(again) == {"change": "added", "item": {"sku": 1}, "before": {}}


@pytest.mark.parametrize(
    ("name", "others"), [("c.jsonl", 5), ("{date}/{run}.jsonl", 1), ("c-2031-01-0N.jsonl", 1)]
)
def test_each_place_gets_all_that_it_has_not_had(nights, name, others):
    def added(to, last):
        return [sku for _, sku in summary(nights.night(home(*range(last + 1)), to=to))]

    for night in range(2):
        added(name.replace("N", str(night + 1)), night)
    for sku in range(2, 2 + others):  # A new place goes on from the latest run.
        assert added(f"once-{sku}.jsonl", sku) == [sku]
    assert added(name.replace("N", "3"), 7) == list(range(2, 8))
    editions = {blob.split("/")[2] for blob in nights.fleet.storage.list("changes/")}
    assert len(editions) == min(others + 1, 4)


def test_a_schedule_does_not_go_on_from_another(nights):
    first, second = (nights.ended(home(1), to=f"{n}.jsonl", command=f"schedule {n}") for n in "ab")
    for run in (second, first):
        assert summary(nights.records_of(*nights.finish(run))) == [("added", 1)]


def test_a_run_that_was_due_first_but_began_last_is_not_late(nights):
    delayed = nights.ended(home(2), started_at=nights.fleet.store.now() + 3600)
    nights.night(home(1))
    assert summary(nights.records_of(*nights.finish(delayed))) == [("added", 2), ("removed", 1)]


def test_packed_notes_take_less_room_and_give_the_same_changes(nights):
    items = [{"sku": sku, "text": "A product with an ordinary name. " * 20} for sku in range(300)]
    nights.night(home(*items))
    run = nights.ended(home(*items[1:]))
    notes, _ = Crawl.of_run(nights.fleet, run).records.trail()
    lines, _ = notes.unpacked.read(Cursor(), 1000)
    changes.pack_trail(nights.fleet, run)
    assert not notes.replace_by_pack(lines, 0, b"of a process that was slower")
    assert notes.unpacked.count() == 0
    assert len(notes.pack(0)) < sum(map(len, lines)) / 10
    nights.crawled(run, home(300))
    assert summary(nights.records_of(*nights.finish(run))) == [("added", 300), ("removed", 0)]
    assert not nights.rig.redis.exists(*notes.keys)


def test_csv_and_sql_have_the_three_fields_as_columns(nights):
    def cells(rows):
        return [(change, json.loads(item), json.loads(before)) for change, item, before in rows]

    nights.night(home(), to="a.csv")
    assert (nights.rig.folder / "a.csv").read_text().split() == ["change,item,before"]
    rows = nights.night(home({"sku": 1, "n": 1}), to="a.csv")
    assert cells(row.values() for row in rows) == [("added", {"sku": 1, "n": 1}, {})]
    nights.finish(nights.ended(home({"sku": 1, "n": 2}), to="a.db"))
    assert cells(table_rows(nights.rig.folder / "a.db")) == [
        ("changed", {"sku": 1, "n": 2}, {"n": 1})
    ]


def table_rows(file):
    with closing(sqlite3.connect(file)) as database, suppress(sqlite3.OperationalError):
        return database.execute(
            "SELECT change, item, before FROM shop_changes ORDER BY _row"
        ).fetchall()
    return []


def test_lost_or_full_storage_breaks_the_run_and_publishes_nothing(nights):
    rig, storage = nights.rig, nights.fleet.storage
    nights.night(home(1, 2))
    kept = storage.list("changes/")
    rig.config["storage"] = {"max_size": "1 MB"}
    nights.configure()
    noise = random.Random(0).randbytes(1_000_000).hex()
    assert nights.night(home({"sku": 3, "text": noise})) is None
    assert "is full" in rig.json("runs", "--broken", exit=None)["runs"][0]["reason"]
    assert storage.list("changes/") == kept
    assert summary(nights.night(home(1))) == removed(2)
    assert len(storage.list("changes/")) == len(kept)

    storage.delete(storage.list("changes/"))
    assert nights.night(home(1)) is None
    assert (
        "fleet reset shop --changes" in rig.run("runs", "--broken", exit=None, columns=200).stdout
    )
    rig.run("reset", "shop", "--changes", "--yes")
    assert summary(nights.night(home(1))) == [("added", 1)]


class Crash(BaseException):
    pass


class Crashes:
    """Ends a writer just before or after its Nth change, and lets it undo nothing."""

    def __init__(self, monkeypatch):
        self._left, self.count = None, 0
        steps = (Runs, "save"), (EditionRecords, "save"), (Storage, "put"), (Storage, "delete")
        for owner, name in (*steps, (FileSink, "write"), (SqlSink, "write"), (disk, "move")):
            monkeypatch.setattr(owner, name, self._guarded(getattr(owner, name)))

    def write(self, fleet, run, step):
        self._left = step
        try:
            OutputWriter(fleet, run, {}, Event()).write()
        except Crash:
            self.count += 1
        self._left = None

    def _guarded(self, method):
        def call(*args, **options):
            self._step()
            result = method(*args, **options)
            self._step()
            return result

        return call

    def _step(self):
        if self._left is not None:
            self._left -= 1
            if self._left < 0:
                raise Crash


def test_changes_that_cannot_be_written_hold_later_ones_back_until_they_are_taken(
    nights, monkeypatch
):
    rig, crashes = nights.rig, Crashes(monkeypatch)
    first = nights.ended(home(1))
    for step in count():
        crashes.write(nights.fleet, first, step)
        if nights.fleet.store.runs.find(first.id).changes.edition:
            break
    next(rig.folder.glob(".*-changes")).unlink()  # As if it were on a machine that has gone.
    [second] = nights.finish(nights.ended(home(2), ended_at=1))
    [broken] = rig.json("runs", "--broken", exit=None)["runs"]
    assert f"fleet items --run {first.id} --changes" in broken["reason"]
    rig.run("items", "--run", first.id, "--changes", rig.folder / "taken.jsonl")
    assert summary(read(rig.folder / "taken.jsonl")) == [("added", 1)]
    assert summary(nights.records_of(*nights.finish(second))) == [("added", 2), ("removed", 1)]


class Shop:
    """Its items stay on their pages, which form a tree."""

    def __init__(self, chance):
        self._chance, self.items = chance, {}

    def change(self):
        for sku in self._chance.sample(range(30), 8):
            self.items[sku] = {"sku": sku, "price": self._chance.randrange(3)}
            if self._chance.random() < 0.3:
                del self.items[sku]

    def pages(self, failing=()):
        def at(number):
            items = (item for sku, item in self.items.items() if sku % 7 == number)
            links = [f"/{'x' * n}" for n in (2 * number + 1, 2 * number + 2) if n < 7]
            return page(*items, links=links, status=500 if number in failing else 200)

        return {f"/{'x' * number}": at(number) for number in range(7)}

    def seen(self, known, failing):
        """What a reader should have, who had `known`."""
        hidden = {*failing, *(n for n in range(1, 7) if (n - 1) // 2 in failing)}
        kept = {sku: item for sku, item in known.items() if sku % 7 in hidden}
        return kept | {sku: item for sku, item in self.items.items() if sku % 7 not in hidden}


@pytest.mark.parametrize(
    ("seed", "to"),
    [
        *enumerate(["{run}.jsonl", "all.db"]),
        *(
            pytest.param(seed, to, marks=pytest.mark.slow)
            for seed in range(2, 5)
            for to in ("{run}.jsonl", "all.db")
        ),
    ],
)
def test_applying_each_nights_changes_in_order_gives_that_nights_items(
    nights, monkeypatch, seed, to
):
    """Through failed pages, crashes, failed and rejected runs, retries, replays and overlaps."""
    monkeypatch.setattr(lines, "PART_LINES", 6)
    chance, crashes, fleet = random.Random(seed), Crashes(monkeypatch), nights.fleet
    site, runs, sights = Shop(chance), fleet.store.runs, {}
    reader = {"items": {}, "read": Counter(), "sequence": 0, "as_of": 0}

    def crawl(**fields):
        site.change()
        failing, that_night = chance.sample(range(1, 7), chance.choice([0, 0, 1, 2])), Shop(None)
        that_night.items = dict(site.items)
        run = nights.ended(site.pages(failing), to=to, **fields)
        sights[run.id] = that_night, failing
        return run

    def finish(*going):
        for _ in range(4):
            crashes.write(fleet, chance.choice(going), chance.randrange(50))
        ended = nights.finish(*going)
        assert not any(run.owes_output or run.changes.problem for run in ended)
        news = [run for run in ended if (run.changes.sequence or 0) > reader["sequence"]]
        assert len(news) == sum(run.is_good for run in ended)
        for run in sorted(news, key=lambda run: run.changes.sequence):
            read_changes(run)
        assert to != "all.db" or len(table_rows(nights.rig.folder / to)) == reader["read"].total()
        return ended

    def read_changes(run):
        done, total = reader["read"][run.id], run.changes.counts.records
        if to == "all.db":
            rows = table_rows(nights.rig.folder / to)[reader["read"].total() :][: total - done]
            records = [
                {"change": c, "item": json.loads(i), "before": json.loads(b)} for c, i, b in rows
            ]
        else:
            records = nights.records_of(run)[done:]
        that_night, failing = sights[run.id]
        is_late = run.as_of < reader["as_of"]
        expected = reader["items"] if is_late else that_night.seen(reader["items"], failing)
        assert (applied(reader["items"], records), done + len(records)) == (expected, total)
        assert (run.changes.sequence, run.changes.is_late) == (reader["sequence"] + 1, is_late)
        reader["read"][run.id] = total
        reader.update(items=expected, sequence=run.changes.sequence)
        reader["as_of"] = max(run.as_of, reader["as_of"])

    def retry(run):
        that_night, failing = sights[run.id]
        for url in (f"/{'x' * number}" for number in failing):
            retried = trail.page_id(url.encode(), url) + trail.RETRIED
            nights.rig.redis.rpush(fleet.store.names.crawl(run.crawl).trail_pages, retried)
        # A page that was never reached has no failure to take back.
        again = nights.crawled(run, that_night.pages())
        sights[run.id] = that_night, ()
        finish(runs.save(replace(again, changes=reopened_changes(fleet, run))))

    def accept(run):
        assert run.changes.written is None
        with monkeypatch.context() as patch:  # So that a writer that crashes gets the work.
            patch.setattr("fleet.commands.runs.record_endings", lambda fleet, runs: runs)
            fleet.runs(accept=run.id)
        finish(run)

    ended = finish(crawl())
    for _ in range(6):
        for event in chance.sample(["overlap", "fail", "reject", "retry", "accept", "replay"], 4):
            latest = list(runs.get(run.id for run in ended[-4:]).values())
            rejected = [run for run in latest if run.is_rejected]
            lacking = [run for run in latest if run.is_good and run.failed]
            if event == "overlap":
                ended += finish(crawl(), crawl())
            elif event == "fail":
                ended += finish(crawl(outcome="failed"))
            elif event == "retry" and lacking:
                retry(chance.choice(lacking))
            elif event == "accept" and rejected:
                accept(chance.choice(rejected))
            elif event == "replay":
                old = chance.choice(latest)
                replay = Replay(old.id, old.crawl, old.as_of)
                ended += finish(crawl(settings={REPLAY: replay.dump()}))
            else:
                ended += finish(crawl(checks=MISSED * (event == "reject")))
    assert crashes.count > 10
    assert len({name.split("/")[2] for name in fleet.storage.list("changes/")}) == 1


@pytest.mark.slow
def test_a_writer_may_be_killed_at_any_step(outputs):
    nights, numbers = Nights(outputs.rig), count()

    def prepare(folder):
        return nights.ended(home(next(numbers)), to=str(folder / "a.jsonl"))

    for number, (_, folder) in enumerate(outputs.each_kill(prepare)):
        expected = [("added", number), ("removed", number - 1)][: number + 1]
        assert summary(read(folder / "a.jsonl")) == expected
