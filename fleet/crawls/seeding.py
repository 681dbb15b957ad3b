"""Adding checked seeds to a start key, and saying exactly how many, however that ends.

Where they go, and in what form, is never guessed.
"""

import codecs
import json
from collections.abc import Iterator
from dataclasses import dataclass

from redis import RedisError, ResponseError

from fleet.context import Context
from fleet.crawls.crawl import Crawl, wrong_type_error
from fleet.errors import Exit, FleetError, UsageError
from fleet.results import Result
from fleet.seeds import Batch, Spool
from fleet.store.crawl.frontier import Receipt, Seeding, type_of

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


@dataclass(frozen=True)
class Seeded(Result):
    """`skipped` were before the offset or accepted earlier. `already_waiting` were in the key."""

    spider: str
    key: str | None = None
    added: int = 0
    already_waiting: int = 0
    skipped: int = 0
    repeats: int = 0
    invalid: int = 0


class SeedingStoppedError(FleetError):
    """`in_doubt` more may have been added, when Redis could no longer be asked."""

    def __init__(self, reason: FleetError, added: int, in_doubt: int, total: int, hint: str):
        doubt = f", and the next {in_doubt:,} may have been" if in_doubt else ""
        super().__init__(
            f"{reason.cause} {added:,} of {total:,} start URLs were added{doubt}.",
            f"{reason.next_step} {hint}".strip(),
        )
        self.exit = reason.exit
        self.added, self.in_doubt = added, in_doubt

    @property
    def details(self) -> dict[str, int]:
        return {"added": self.added, "in_doubt": self.in_doubt}


class SeedingInterruptedError(FleetError):
    exit = Exit.INTERRUPTED


class Seeder:
    """With `once`, it skips seeds that the crawl has accepted before. That needs the lock."""

    def __init__(
        self, fleet: Context, target: Target, spool: Spool, *, once: bool, offset: int = 0
    ) -> None:
        self._fleet, self._target, self._spool = fleet, target, spool
        self._once, self._offset = once, offset
        names = fleet.store.names.crawl(target.crawl)
        self._seeding = Seeding(fleet.store.client, names, target.key, target.kind, target.priority)
        self._total = spool.count
        self._skipped = min(offset, self._total)
        self._receipt = Receipt()
        self._offered = 0

    def run(self) -> Seeded:
        try:
            self._send_all()
        except KeyboardInterrupt:
            raise self._stopped(SeedingInterruptedError("Interrupted.")) from None
        except RedisError as error:
            if isinstance(error, ResponseError):  # A refusal, so that batch is not in doubt.
                self._offered = self._receipt.sent
            raise self._stopped(self._fleet.explain(error)) from None
        target, spool, added = self._target, self._spool, self._receipt.added
        waiting = self._total - self._skipped - added
        return Seeded(
            target.spider, target.key, added, waiting, self._skipped, spool.repeats, spool.invalid
        )

    def _send_all(self) -> None:
        batches = self._unaccepted() if self._once else self._spool.batches
        # Seeds outlive --fresh, and a list would take a second copy of each.
        waiting = self._waiting() if self._once and batches else set()
        for batch, seeds in self._in_sending_order(batches):
            new = [seed for seed in seeds if hash(seed) not in waiting] if waiting else seeds
            self._offered += len(new)
            self._receipt = self._seeding.add(new, batch.name if self._once else None)
            done = self._skipped + self._receipt.sent
            self._fleet.listener.progress("Adding start URLs", done, self._total)

    def _unaccepted(self) -> list[Batch]:
        batches = self._spool.batches
        accepted = self._seeding.are_accepted([batch.name for batch in batches])
        rest = [batch for batch, known in zip(batches, accepted, strict=True) if not known]
        self._skipped = self._total - sum(batch.count for batch in rest)
        return rest

    def _waiting(self) -> set[int]:
        return {hash(seed) for page in self._seeding.waiting_in_list() for seed in page}

    def _in_sending_order(self, batches: list[Batch]) -> Iterator[tuple[Batch, list[bytes]]]:
        step, to_skip = -1 if self._seeding.goes_to_front else 1, self._offset
        for batch in batches[::step]:
            if to_skip < batch.count:
                yield batch, self._target.encode(self._spool.seeds_in(batch)[::step][to_skip:])
            to_skip = max(0, to_skip - batch.count)

    def _stopped(self, reason: FleetError) -> SeedingStoppedError:
        try:
            receipt, in_doubt = self._seeding.settle(), 0
        except (RedisError, KeyboardInterrupt):
            receipt, in_doubt = self._receipt, self._offered - self._receipt.sent
        done = self._skipped + receipt.sent
        how = "" if self._once or not done else f" with --offset {done}"
        hint = f"To add the rest, run the command again{how}."
        return SeedingStoppedError(reason, receipt.added, in_doubt, self._total, hint)
