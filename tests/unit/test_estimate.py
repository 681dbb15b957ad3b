"""The time left, from what was left in each of the last seconds."""

import pytest

from fleet.crawls.status import describe_time, seconds_left
from fleet.store.crawl.history import Backlog

CASES = {
    "shrinking": ([100, 90, 80, 70], 7),
    "shrinking after it grew": ([1, 50, 100, 90, 80, 70, 60], 6),
    "shrinking slowly": ([100 - n // 10 for n in range(60)], 950),
    "shrinking unevenly": ([100, 85, 88, 70, 72, 55, 40], 4),
    "one sudden drop": ([9000, 8990, 980, 970, 960, 950, 940], 94),
    "too early to tell": ([100, 90, 80], None),
    "growing": ([10, 20, 30, 40, 50], None),
    "growing again": ([100, 80, 60, 40, 50, 60, 70], None),
    "level": ([50] * 10, None),
    "level, with noise": ([56, 50, 55, 53, 49, 54, 51, 48], None),
    "come to a standstill": ([*range(400, 100, -10), *[100] * 6], None),
    "nothing": ([], None),
}


@pytest.mark.parametrize("case", CASES)
def test_there_is_an_estimate_only_while_the_work_shrinks(case):
    left, expected = CASES[case]
    samples = [Backlog(*sample) for sample in enumerate(left)]
    assert seconds_left(samples, now=len(left)) == (expected and pytest.approx(expected, rel=0.3))
    assert seconds_left(samples, now=len(left) + 60) is None


def test_it_is_rounded():
    said = [describe_time(seconds) for seconds in (90, 200, 9000, 300_000)]
    assert said == ["about 90 s", "about 3 min", "about 2 h", "about 3 days"]
