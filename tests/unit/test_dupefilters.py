"""A dupefilter's inventory keys, and a worker's cache of it."""

from types import SimpleNamespace

import pytest

from fleet.errors import UsageError
from fleet.inventory.spiders import MAX_BITS
from fleet.store.crawl.frontier import Dupefilter
from fleet.worker.runtime import links
from tests.support.dupefilters import BLOOM, HOURLY, URL, shape_of


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"dupefilter": "cuckoo"}, "must be one of set, bloom"),
        (BLOOM | HOURLY, "recrawl_after cannot go with"),
        ({"dupefilter_capacity": 1000}, "has no effect"),
        (BLOOM | {"dupefilter_capacity": 0}, "must be a whole number"),
        (BLOOM | {"dupefilter_error_rate": 1}, "must be a number from"),
        (BLOOM | {"dupefilter_error_rate": "nan"}, "must be a number from"),
        ({"dupefilter": "bloom", "dupefilter_capacity": 300_000_000}, "at most 298,"),
        *(({"recrawl_after": bad}, "must be a time") for bad in (24, "", "0s", "-1h", "1y", True)),
    ],
)
def test_bad_inventory_keys_are_refused(offline, keys, message):
    with pytest.raises(UsageError, match=message):
        shape_of(offline, keys)


def test_inventory_keys_give_a_shape(offline):
    assert shape_of(offline, {"dupefilter": "set"}) == Dupefilter()
    assert shape_of(offline, {"recrawl_after": "1.5d 1h30m5s"}).recrawl_after == 135_005
    largest = shape_of(offline, {"dupefilter": "bloom", "dupefilter_capacity": 298_000_000})
    assert MAX_BITS * 0.99 < largest.bits <= MAX_BITS
    assert largest.error_rate_at(largest.capacity) == pytest.approx(0.001)


@pytest.mark.parametrize(("recrawl_after", "life"), [(1000, 10), (86_400, 60), (0, None)])
def test_a_workers_cache_is_short_lived_where_requests_expire(monkeypatch, recrawl_after, life):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(links, "time", clock)
    cache = links.Seen()
    cache.add(URL)
    for now, is_kept in (((life or 1e6) - 1, True), ((life or 1e6) + 1, life is None)):
        clock.monotonic = lambda now=now: now
        cache.follow_dupefilter(1, 0, recrawl_after)
        assert (URL in cache) == is_kept
