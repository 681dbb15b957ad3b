"""How a Scrapy-Redis spider connects, reads its seeds, and serializes its queued requests."""

import time
from collections.abc import Callable
from typing import Any

from scrapy import Request
from scrapy_redis import defaults
from scrapy_redis.spiders import RedisMixin

from .hooks import wrap
from .introspection import overrides


def replace_client_class(factory: object) -> None:
    """The `redis_cls` parameter won't do: it breaks projects that call `Redis(**REDIS_PARAMS)`."""
    wrap(defaults, "REDIS_CLS", factory)


def encode_request(queue: Any, request: Request) -> Any:
    return queue._encode_request(request)


def decode_request(queue: Any, payload: bytes) -> Any:
    return queue._decode_request(payload)


def start_keys(spider: Any) -> list[Any]:
    """After 0.9.1, `redis_key` may be a list. A built spider then keeps only one of them there."""
    keys = getattr(spider, "_redis_keys", None) or getattr(spider, "redis_key", None)
    return list(keys) if isinstance(keys, list | tuple) else [keys]


def rename_start_keys(spider: Any, rename: Callable[[Any], Any]) -> None:
    """`rename` takes and returns a key or a list of them."""
    for name in ("redis_key", "_redis_keys"):
        keys = getattr(spider, name, None)
        if isinstance(keys, str | list) and rename(keys) != keys:
            wrap(spider, name, rename(keys))


def reads_its_own_seeds(spider: Any) -> bool:
    if not isinstance(spider, RedisMixin):
        return getattr(spider, "redis_key", None) is not None
    pops_a_set = getattr(spider.fetch_data, "__self__", None) is spider.server
    has_own_fetch = overrides(spider, "fetch_data") and not pops_a_set
    return has_own_fetch or overrides(spider, "next_requests")


def stop_reading_seeds(spider: Any) -> None:
    wrap(spider, "fetch_data", lambda key, count: [])
    wrap(spider, "count_size", lambda key: 0)  # It counts only when idle, so when there are none.


def guard_reading_seeds(spider: Any, may_read: Callable[[], bool]) -> None:
    """Ask `may_read` each time before the spider pops seeds, if it is a spider that does."""
    if isinstance(spider, RedisMixin) or hasattr(spider, "schedule_next_requests"):
        read: Any = wrap(spider, "schedule_next_requests", lambda: read() if may_read() else None)


def close_when_idle(spider: Any) -> None:
    """Have a Redis spider close once it finds no seeds, and not wait for more."""
    if isinstance(spider, RedisMixin):
        # Its timer starts anew whenever it finds seeds, and counts whole seconds.
        wrap(spider, "max_idle_time", 2)


def restart_idle_timer(spider: Any) -> None:
    """The spider measures MAX_IDLE_TIME_BEFORE_CLOSE from this time."""
    if isinstance(spider, RedisMixin):
        wrap(spider, "spider_idle_start_time", int(time.time()))
