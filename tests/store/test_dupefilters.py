"""Bloom filters and expiring dupefilters, in the sync call itself."""

from fleet.inventory import Spider
from fleet.specs import wanted_dupefilter
from tests.support.dupefilters import BLOOM, HOURLY, KEYS, Sender, age, begin


def test_a_bloom_filter_misses_no_repeat_and_keeps_to_its_error_rate(rig):
    sender = begin(rig, BLOOM)
    queued = sender.send(*range(2000), *range(10))
    assert 1990 <= len(queued) == len(set(queued))
    assert sender.repeat() == sender.send(*range(2000)) == []
    assert sender.crawl.measure().dupefilter == sender.answer.dupefilter_size == len(queued)
    assert len(rig.redis.get(KEYS.dupefilter)) < 2000 * 1.25

    rig.redis.copy(KEYS.dupefilter, "full")
    skipped = 0
    for first in range(2000, 7000, 50):
        skipped += 50 - len(sender.send(*range(first, first + 50)))
        rig.redis.copy("full", KEYS.dupefilter, replace=True)
    assert 0.005 < skipped / 5000 < 0.016


def test_workers_follow_the_crawl_and_bring_back_a_lost_record(rig):
    first = begin(rig, BLOOM)
    shape = first.crawl.measure().dupefilter_shape
    assert first.send("a") == ["a"]
    other = wanted_dupefilter(Spider("tree", dupefilter="bloom"))
    assert Sender(rig, other.record, "other").send("a", "b") == ["b"]

    rig.redis.flushdb()
    assert Sender(rig, shape.record).send("a") == ["a"]
    assert first.crawl.measure().dupefilter_shape == shape


def test_a_request_is_queued_again_once_it_is_old(rig):
    sender = begin(rig, HOURLY)
    assert sender.send("a") == ["a"]
    age(rig, 3500)
    assert sender.send("a", "b") == ["b"]  # Meeting it again does not make it younger.
    age(rig, 100)
    assert sender.crawl.measure().dupefilter == 1
    assert sender.send("a", "b", "a") == ["a"]


def test_trimming_is_bounded_and_does_not_look_like_a_loss(rig):
    sender = begin(rig, HOURLY)
    sender.send(*range(700))
    age(rig, 3600)
    for left in (200, 0):
        sender.send()
        assert (rig.redis.zcard(KEYS.dupefilter), sender.answer.dupefilter_size) == (left, 700)
    sender.send("a")
    rig.redis.delete(KEYS.dupefilter)
    sender.send()
    assert (sender.answer.dupefilter_size, sender.answer.recrawl_after) == (700, 3600)
