"""Scrapy-Redis's components: how its spider connects and reads seeds, how its queue serializes,
and where its RedisPipeline stores items."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

from redis import Redis
from scrapy import Request
from scrapy_redis import defaults
from scrapy_redis.pipelines import RedisPipeline
from scrapy_redis.spiders import RedisMixin
from twisted.internet.defer import succeed

from .components import item_pipelines, overrides
from .hooks import wrap

# These go into Scrapy's fingerprint, and not into Scrapy-Redis's.
FINGERPRINTED_META = frozenset({"verbatim_url", "download_handler"})


def replace_client_class(factory: object) -> None:
    """The `redis_cls` parameter won't do: it breaks projects that call `Redis(**REDIS_PARAMS)`."""
    wrap(defaults, "REDIS_CLS", factory)


def encode_request(queue: Any, request: Request) -> Any:
    return queue._encode_request(request)


def without_ids(queue: Any, request: Request) -> bytes:
    """Its payload as it would be if it were made again. Empty before Scrapy 2.20, which gives each
    request an id, and one with a delay the time that it ends."""
    if not hasattr(Request, "id"):
        return b""
    fields = request.to_dict(spider=queue.spider)
    del fields["id"], fields["parent_id"]
    fields["meta"] = {key: each for key, each in request.meta.items() if key != "_delay_deadline"}
    return queue.serializer.dumps(fields)  # type: ignore[no-any-return]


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


class ItemDiversion:
    """Once `store` is set, RedisPipeline passes it each key, entry and item, and writes nothing.

    Build it before the engine, which keeps references to the pipelines' methods.
    """

    def __init__(self, client: Redis) -> None:
        self.store: Callable[[str, bytes, Any], None] | None = None
        self.reached_by: set[type] = set()

        @cache
        def can_divert(pipeline: Any) -> bool:
            self.reached_by.add(type(pipeline))
            is_same_redis = _address(pipeline.server) == _address(client)
            return is_same_redis and stores_items_as_stock(type(pipeline))

        def process_item(pipeline: Any, item: Any, spider: Any) -> Any:
            if self.store is None or not can_divert(pipeline):
                return write_directly(pipeline, item, spider)
            encode = pipeline.server.get_encoder().encode  # Raises as the write itself would.
            key = encode(pipeline.item_key(item, spider)).decode()
            self.store(key, encode(pipeline.serialize(item)), item)
            # A subclass may add callbacks to what it gets from `super()`.
            return item if type(pipeline).process_item is process_item else succeed(item)

        write_directly = wrap(RedisPipeline, "process_item", process_item)
        # Scrapy names the method in a warning about its signature, which is Scrapy-Redis's.
        wrap(process_item, "__qualname__", write_directly.__qualname__)


def stores_items_as_stock(pipeline: Any) -> bool:
    """False for a subclass of RedisPipeline that replaces the write itself."""
    return pipeline._process_item is RedisPipeline._process_item


def pipelines_with_own_entry(settings: Any) -> list[Any]:
    """The subclasses whose items are diverted only if their `process_item` calls the stock one."""
    stock = filter(stores_items_as_stock, item_pipelines(settings))
    return [each for each in stock if each.process_item is not RedisPipeline.process_item]


def items_key(settings: Any, spider: Any) -> Any:
    """None without a RedisPipeline, or with one that chooses a key for each item."""
    for pipeline in item_pipelines(settings):
        unbuilt: Any = object.__new__(pipeline)  # Its constructor might open a database.
        unbuilt.key = settings.get("REDIS_ITEMS_KEY") or defaults.PIPELINE_KEY
        with suppress(Exception):
            return unbuilt.item_key(None, spider)
    return None


def wrap_item_keys(
    settings: Any, change: Callable[[str, str], str], only_in: Redis | None = None
) -> None:
    """Pass each key that a RedisPipeline chooses for an item through `change(key, spider name)`."""
    for pipeline in item_pipelines(settings):

        def item_key(self: Any, item: Any, spider: Any, choose: Any = pipeline.item_key) -> Any:
            key = choose(self, item, spider)
            if only_in and _address(getattr(self, "server", only_in)) != _address(only_in):
                return key
            return change(key.decode() if isinstance(key, bytes) else key, spider.name)

        wrap(pipeline, "item_key", item_key)


def _address(client: Any) -> tuple[Any, ...]:
    options = getattr(getattr(client, "connection_pool", None), "connection_kwargs", {})
    return options.get("host"), int(options.get("port", 6379)), int(options.get("db", 0))
