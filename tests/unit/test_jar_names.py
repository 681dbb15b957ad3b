import pickle
from dataclasses import dataclass
from datetime import date
from enum import Enum
from uuid import UUID

from fleet.worker.runtime.cookies import _name, jar_name


@dataclass(frozen=True)
class Account:
    name: str


class Tier(Enum):
    FREE = 1
    PAID = 2


def uncached(key):
    _name.cache_clear()
    return jar_name(key)


def test_keys_have_the_same_name_exactly_when_they_are_equal():
    keys = [None, 0, 1, True, 1.0, 1.5, 2**70, 2**70 + 1, "", "1", b"1", "None", "é\ud800"]
    keys += [(), (1,), ("a", "b"), ("a,b",), ("a", None), frozenset([0, 8]), frozenset([8, 0])]
    keys += [UUID(int=1), UUID(int=2), date(2020, 1, 1), *Tier, Account("a"), Account("b")]
    for one in keys:
        assert uncached(one) is not None
        for other in pickle.loads(pickle.dumps(keys)):
            assert (uncached(one) == uncached(other)) == (one == other), (one, other)


def test_a_key_that_no_other_process_can_equal_has_no_name():
    assert [jar_name(key) for key in (object(), ("a", object()), [1], lambda: 1)] == [None] * 4
