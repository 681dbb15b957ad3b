"""Has RedisPipeline store each item together with the end of its request."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

from redis import Redis
from scrapy_redis.pipelines import RedisPipeline
from twisted.internet.defer import succeed

from ..guarantees import stores_items_as_stock

Store = Callable[[str, bytes], None]


class ItemDiversion:
    """Must exist before the engine does, which takes hold of each pipeline's methods."""

    def __init__(self, client: Redis) -> None:
        self.store: Store | None = None
        write_directly = RedisPipeline.process_item

        @cache
        def can_divert(pipeline: Any) -> bool:
            is_same_redis = _address(pipeline.server) == _address(client)
            return is_same_redis and stores_items_as_stock(type(pipeline))

        def process_item(pipeline: Any, item: Any, spider: Any) -> Any:
            if self.store is None or not can_divert(pipeline):
                return write_directly(pipeline, item, spider)
            encode = pipeline.server.get_encoder().encode  # Raises as the write itself would.
            key = encode(pipeline.item_key(item, spider)).decode()
            self.store(key, encode(pipeline.serialize(item)))
            # A subclass may add callbacks to what it gets from `super()`.
            return item if type(pipeline).process_item is process_item else succeed(item)

        RedisPipeline.process_item = process_item


def _address(client: Any) -> tuple[Any, ...]:
    options = getattr(getattr(client, "connection_pool", None), "connection_kwargs", {})
    return options.get("host"), int(options.get("port", 6379)), int(options.get("db", 0))
