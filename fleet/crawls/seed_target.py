"""Where a spider's seeds go, and in what form. Nothing here is guessed."""

import codecs
import json
from dataclasses import dataclass

from fleet.crawls.crawl import Crawl, wrong_type_error
from fleet.errors import UsageError
from fleet.seeds import Spool
from fleet.store.crawl.seeding import type_of

_KEY_TYPES = ("list", "set", "zset")


@dataclass(frozen=True)
class Target:
    spider: str
    key: str
    kind: str
    wraps_urls: bool
    encoding: str
    priority: int
    crawl: str

    def encode(self, seeds: list[str]) -> list[bytes]:
        text = as_json(seeds) if self.wraps_urls else "\n".join(seeds)
        return text.encode(self.encoding).split(b"\n") if seeds else []


def as_json(seeds: list[str]) -> str:
    """One object a line."""
    text = "\n".join(seeds)
    if text.isascii() and '"' not in text and "\\" not in text:
        return '{"url": "' + text.replace("\n", '"}\n{"url": "') + '"}'
    return "\n".join(seed if seed[0] == "{" else json.dumps({"url": seed}) for seed in seeds)


def target_for(crawl: Crawl, spool: Spool, priority: int | None) -> Target:
    """Raises unless every seed in the spool can go there."""
    spider, keys = crawl.name, crawl.keys
    if keys.start is None:
        raise UsageError(
            f"{spider} reads no start URLs from Redis.",
            "`fleet run` crawls it from its own start URLs. Only a RedisSpider takes seeds.",
        )
    kind = _key_type(crawl, keys.start)
    if priority and (kind == "set" or (kind == "list" and priority < 0)):
        limit = "has no order" if kind == "set" else "has no place behind later seeds"
        raise UsageError(
            f"--priority {priority} can't work: {keys.start} is a {kind}, which {limit}.",
            "Leave it out, or have the spider use REDIS_START_URLS_AS_ZSET.",
        )
    wraps_urls = not spool.is_raw and _seed_format(crawl, spool) == "json"
    encoding = crawl.info.encoding if crawl.info else "utf-8"
    target = Target(spider, keys.start, kind, wraps_urls, encoding, priority or 0, crawl.id)
    if codecs.lookup(encoding).name != "utf-8":
        _refuse_unencodable(target, spool)
    return target


def _key_type(crawl: Crawl, key: str) -> str:
    spider, expected = crawl.name, crawl.keys.start_type
    found = type_of(crawl.fleet.store.client, key)
    kind = expected or found
    if kind is None:
        raise UsageError(
            f"{key} does not exist yet, so its type is not known.",
            f'Set start_key_type = "list" (Scrapy-Redis\'s default), "set" or "zset" under '
            f"[spiders.{spider}].",
        )
    if found not in (None, kind) or kind not in _KEY_TYPES:
        raise wrong_type_error(key, found, expected or "list, set or zset")
    return kind


def _seed_format(crawl: Crawl, spool: Spool) -> str:
    # Without spider info, the plainest form that can carry the seeds is the likeliest to be read.
    plainest = "json" if spool.has_objects else "url"
    spider = crawl.name
    form = crawl.config.seed_format or (crawl.info.seed_format if crawl.info else plainest)
    if form is None:
        raise UsageError(
            f"{spider}'s make_request_from_data made no request of a trial URL, plain or as JSON.",
            f'Give seeds in its own form with --raw, or set seed_format = "url" or "json" under '
            f"[spiders.{spider}].",
        )
    if form == "url" and spool.has_objects:
        raise UsageError(
            f"{spider} takes plain URLs, which can't carry meta or a method.",
            "Leave those out, or have its make_request_from_data read JSON.",
        )
    return form


def _refuse_unencodable(target: Target, spool: Spool) -> None:
    try:
        for seeds in spool:
            target.encode(seeds)
    except UnicodeEncodeError as error:
        raise UsageError(
            f"{target.spider} reads seeds as {target.encoding}, which has no "
            f"{error.object[error.start]!r}.",
            "Percent-encode the URLs, or set REDIS_ENCODING to utf-8.",
        ) from None
