"""Telling Apache Kvrocks from Redis, for the few things that it does another way."""

from weakref import WeakKeyDictionary

from redis import Redis
from redis.exceptions import ResponseError

_known: WeakKeyDictionary[Redis, bool] = WeakKeyDictionary()


def is_kvrocks(client: Redis) -> bool:
    if client not in _known:
        try:
            _known[client] = "kvrocks_version" in client.info("server")
        except ResponseError:  # INFO is forbidden, which Kvrocks has no ACL to do.
            _known[client] = False
    return _known[client]
