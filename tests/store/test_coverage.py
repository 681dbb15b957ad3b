"""Field coverage and `unique` in Redis."""

from collections import Counter

import pytest

from fleet.store import Store
from fleet.store.crawl.coverage import MAX_FIELDS, Coverage, Scraped
from tests.store.test_lease import KEYS


@pytest.fixture
def records(redis_client):
    return Store(redis_client, "p").crawl("s", KEYS)


def add(records, lines, url="", identity=b"", times=1):
    shape = "".join(f"{line}\n" for line in lines.split())
    records.coverage.count(Counter({Scraped(identity, shape, url): times}))


def test_counts_and_urls_are_the_same_before_and_after_the_log_is_folded(records):
    coverage = records.coverage
    assert (coverage.whole(), coverage.recent(), coverage.lacking("a")) == (
        Coverage(),
        Coverage(),
        [],
    )
    add(records, "ftitle eprice", "u/first")
    for n in range(1, 251):
        add(records, "ftitle fprice enote" + " flate" * (n > 150), f"u/{n}")
        filled = {"title": n + 1, "price": n, "note": 0} | ({"late": n - 150} if n > 150 else {})
        assert coverage.whole() == coverage.recent() == Coverage(n + 1, filled)
        assert coverage.lacking("price") == ["u/first"]
    assert coverage.lacking("title") == []
    assert coverage.lacking("late") == ["u/150", "u/149", "u/148"]
    assert coverage.lacking("note") == coverage.lacking("never") == ["u/250", "u/249", "u/248"]


def test_recent_forgets_older_items(records):
    add(records, "fprice fgone", times=5000)
    for _ in range(53):
        add(records, "eprice", times=10)
    assert records.coverage.recent() == Coverage(530, {"gone": 0, "price": 0})
    assert records.coverage.whole().shares["price"] == 5000 / 5530


def test_expected_fields_are_counted_beyond_the_limit(records):
    add(records, " ".join(f"f{n}" for n in range(MAX_FIELDS)))
    assert not records.coverage.whole().is_cut
    add(records, "fextra Fprice Estock", times=200)
    whole = records.coverage.whole()
    assert (len(whole.filled), whole.filled["price"], whole.is_cut) == (MAX_FIELDS + 2, 200, True)
    assert records.coverage.lacking("extra") == []


@pytest.mark.parametrize(
    "begin_anew",
    [
        lambda records: records.coverage.clear(),
        lambda records: records.start_over(),
        lambda records: records.clearing.clear(["dupefilter"]),
        lambda records: records.clearing.clear(["items"]),
    ],
)
def test_repeats_are_counted_apart_until_the_crawl_begins_anew(records, begin_anew):
    for _ in range(2):
        add(records, "fsku", identity=b"1", times=2)
        add(records, "fsku fother", identity=b"1")
        add(records, "esku", times=120)
        assert (records.coverage.whole(), records.measure().repeated) == (
            Coverage(121, {"sku": 1}),
            2,
        )
        begin_anew(records)
        assert (records.coverage.whole(), records.measure().repeated) == (Coverage(), 0)
