"""The item pipelines as a whole: which were built, and which items pass them."""

import json
from collections.abc import Callable
from contextvars import copy_context
from typing import Any

import scrapy
from itemadapter import ItemAdapter, is_item
from scrapy.utils.serialize import ScrapyJSONEncoder
from scrapy_redis.pipelines import RedisPipeline

from .hooks import wrap


class ItemEncoder(ScrapyJSONEncoder):
    """RedisPipeline's JSON. The project never had to suit that, so other values and keys
    become text."""

    def encode(self, o: Any) -> str:
        try:
            return json.JSONEncoder.encode(self, o)
        except TypeError:  # Going through every item's keys would double the cost.
            return json.JSONEncoder.encode(self, self._with_text_keys(o))

    def default(self, o: Any) -> Any:
        if isinstance(o, bytes):
            return o.decode(errors="backslashreplace")
        try:
            return super().default(o)
        except TypeError:
            return str(o)

    def _with_text_keys(self, value: Any) -> Any:
        if isinstance(value, list | tuple | set):
            return [self._with_text_keys(each) for each in value]
        if not is_item(value):
            return value
        renamed: dict[str, Any] = {}
        adapter = ItemAdapter(value)
        texts = {key for key in adapter if isinstance(key, str)}
        for key, inner in adapter.items():
            name = self._as_key(key)
            is_taken = key not in texts and (name in texts or name in renamed)
            renamed[repr(key) if is_taken else name] = self._with_text_keys(inner)
        return renamed

    def _as_key(self, key: Any) -> str:
        if key is None or isinstance(key, int | float):
            return json.dumps(key)
        return key if isinstance(key, str) else str(self.default(key))


def watch_passed_items(crawler: Any, notify: Callable[[Any], object]) -> None:
    """Call `notify` with each item that no pipeline dropped, while `item_source` is still set.

    The `item_scraped` signal would not do: it gives None if a pipeline does not return its item,
    and it swallows errors.
    """
    manager = crawler.engine.scraper.itemproc

    def passed(output: Any, item: Any) -> Any:
        notify(output if output is item or is_item(output) else item)
        return output

    async def process_async(item: Any) -> Any:
        return passed(await original(item), item)

    def process(item: Any, spider: Any) -> Any:
        variables = copy_context()
        return original(item, spider).addCallback(lambda out: variables.run(passed, out, item))

    if scrapy.version_info >= (2, 14):
        original = wrap(manager, "process_item_async", process_async)
    else:
        original = wrap(manager, "process_item", process)


def watch_failure_to_close(crawler: Any, notify: Callable[[], object]) -> None:
    """Call `notify` if a pipeline's `close_spider` raises, which Scrapy only logs."""
    manager = crawler.engine.scraper.itemproc

    def failed(failure: Any) -> Any:
        notify()
        return failure

    async def close_async() -> None:
        try:
            await original()
        except Exception:
            notify()
            raise

    def close(*args: Any) -> Any:
        return original(*args).addErrback(failed)

    if scrapy.version_info >= (2, 14):
        original = wrap(manager, "close_spider_async", close_async)
    else:
        original = wrap(manager, "close_spider", close)


def own_pipelines(crawler: Any) -> list[str]:
    """The class names of the running pipelines that are neither Scrapy's nor a RedisPipeline."""
    return [
        type(pipeline).__name__
        for pipeline in getattr(crawler.engine.scraper.itemproc, "middlewares", ())
        if not isinstance(pipeline, RedisPipeline)
        and not type(pipeline).__module__.startswith(("scrapy.", "_fleet."))
    ]
