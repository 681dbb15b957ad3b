"""The names of releases and the ids of jobs."""

import pytest

from fleet.errors import UsageError
from fleet.names import match_job, new_release_name, short_id


def test_release_names_sort_by_time_among_themselves_and_with_scrapyd_deploys():
    first = new_release_name("f" * 10, 1_800_000_000, [])
    same_second = new_release_name("0" * 10, 1_800_000_000, [first, "1.9.0"])
    names = ["1799999999", first, same_second, "1800000002"]
    assert sorted(names) == names


def test_a_job_is_matched_by_its_id_or_a_unique_ending():
    ids = ["r-11aa", "r-22aa", "aa"]
    assert [match_job(typed, ids) for typed in ("1aa", "aa", "r-22aa")] == [
        "r-11aa",
        "aa",
        "r-22aa",
    ]
    for typed, message in (("a", "3 jobs end with"), ("r-", "no job"), ("", "no job")):
        with pytest.raises(UsageError, match=message):
            match_job(typed, ids)


def test_scrapyds_own_ids_are_told_apart_by_their_start():
    ids = ["08db9bba007711f2889d02fc00000001", "5b6b905a007811f2889d02fc00000001"]
    assert [match_job(short_id(job), ids) for job in ids] == ids
