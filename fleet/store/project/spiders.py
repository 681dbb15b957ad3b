"""What each spider reported about itself, what `start` asked of it, and whose its keys are."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from redis import Redis

from ..client.connection import await_replica
from ..names import OWNERS, CrawlNames, Names
from ..record import Record

# scrapy-deltafetch skips the pages that gave items, also in an attempt whose items were discarded.
DELTAFETCH = "DELTAFETCH_ENABLED"
# The setting by which the inventory's `keep_items` reaches the workers.
KEEP_ITEMS = "FLEET_KEEP_ITEMS"
# The setting by which a worker learns of the output that its items are for, as a dumped RowFormat.
OUTPUT = "FLEET_OUTPUT"
# The setting by which the inventory's `proxy` reaches the workers.
PROXY_SETTING = "FLEET_PROXY"
# The inventory's `share`, and the setting by which a worker notes that it may have to give that up.
SHARE, WATCHED = "FLEET_SHARE", "FLEET_WATCHED"
# The setting that marks a trial's job, and its value for one without pipelines and feeds.
TRIAL, NO_PIPELINES = "FLEET_TRIAL", "no-pipelines"
# How the placeholders for a last success begin.
LAST_SUCCESS = "{last_success"
_KEYS_TO_SCAN = 10_000


@dataclass(frozen=True)
class Keys(Record):
    """A spider's Scrapy-Redis keys. None is a key that it lacks, or a type that is not known."""

    start: str | None = None
    start_type: str | None = None
    queue: str | None = None
    queue_type: str | None = None
    queue_order: str | None = None
    dupefilter: str | None = None
    dupefilter_type: str | None = None
    items: str | None = None
    more_starts: list[str] = field(default_factory=list)  # If `redis_key` is a list, the rest.

    @property
    def starts(self) -> list[str]:
        """In the order in which they are read."""
        return [self.start, *self.more_starts] if self.start else []

    @classmethod
    def default(cls, spider: str) -> Keys:
        return cls(
            start=f"{spider}:start_urls",
            queue=f"{spider}:requests",
            dupefilter=f"{spider}:dupefilter",
            items=f"{spider}:items",
        )

    @classmethod
    def of_run(cls, names: CrawlNames) -> Keys:
        """A run's workers use these, whatever keys the spider names."""
        queue = (names.queue, "zset", "priority")
        return cls(names.seeds, "list", *queue, names.dupefilter, "set", names.items)


@dataclass(frozen=True)
class FeedOptions(Record):
    """What a spider's FEED_* settings ask of an export. `fields` has each one's name in it.

    `types` are no setting, but what workers have seen that JSON has made text of. Each is "date",
    "datetime" or "decimal", and then the names that lead to such a value.
    """

    fields: dict[str, str] = field(default_factory=dict)
    encoding: str | None = "utf-8"  # None is UTF-8, but with JSON escaped to ASCII.
    indent: int | None = 0
    store_empty: bool = True
    types: list[list[str]] = field(default_factory=list)

    def named_types(self) -> list[list[str]]:
        """Under the names that `fields` gives."""
        names = self.fields or {name: name for _, name, *_ in self.types}
        return [[kind, names[name], *rest] for kind, name, *rest in self.types if name in names]


@dataclass(frozen=True)
class RowFormat(Record):
    """What a worker must know of an output. `suffix` is a file's, as in "csv", without ".gz"."""

    suffix: str | None = None
    fields: list[str] = field(default_factory=list)
    key: str | None = None

    def applied(self, feed: FeedOptions) -> FeedOptions:
        """--fields wins over FEED_EXPORT_FIELDS."""
        return replace(feed, fields={}) if self.fields else feed

    def key_under(self, feed: FeedOptions) -> str | None:
        """FEED_EXPORT_FIELDS may rename it."""
        return self.key and self.applied(feed).fields.get(self.key, self.key)

    def problem(self, feed: FeedOptions) -> tuple[str, str] | None:
        """Why an export can't follow the spider's settings, and what to do about that."""
        feed, key = self.applied(feed), self.key
        if key and feed.fields and key not in feed.fields:
            cause = f"--key {key} is not among FEED_EXPORT_FIELDS ({', '.join(feed.fields)})."
            return cause, "Choose one of those, or name the fields to keep with --fields."
        try:
            "".encode(feed.encoding if self.suffix and feed.encoding else "utf-8")
        except LookupError:
            cause = f"FEED_EXPORT_ENCODING is {feed.encoding!r}, which Python does not know."
            return cause, "Set it to a text encoding, such as utf-8."
        return None


@dataclass(frozen=True)
class SpiderInfo(Record):
    """What a spider says of itself once built. `inputs` is a hash of what it was built from."""

    inputs: str
    keys: Keys
    seed_format: str | None = None
    encoding: str = "utf-8"
    own_fingerprint: bool = False
    own_download_handler: str | None = None
    leases: bool = False
    takes_seeds: bool = False
    starts_once: bool = False
    warnings: list[str] = field(default_factory=list)
    keeps_items: bool = False
    counts_items: bool = False
    unshared: dict[str, str] = field(default_factory=dict)
    untrusted_scrapy: str | None = None  # The version that failed the self-test.
    failed_hooks: list[str] = field(default_factory=list)  # Groups, also those it has no use for.
    doubted_pipelines: list[str] = field(default_factory=list)
    own_scheduler: bool = False  # A run's lone worker keeps its requests in the project's.
    delivers_items: bool = False  # A run's RedisPipeline fills the spider's own lists.
    feed: FeedOptions = field(default_factory=FeedOptions)
    own_outputs: list[str] = field(default_factory=list)  # Pipelines that store items, and feeds.
    may_hold_back: list[str] = field(default_factory=list)  # Pipelines that a death may cost rows.
    may_alter_items: list[str] = field(default_factory=list)  # Pipelines that change or drop.
    pipelines_off: list[str] = field(default_factory=list)  # In a trial or a replay.
    is_watched: bool = False  # Its shared run may have to begin again on one worker.
    persists: bool = True  # Without fleet, its next crawl would go on from the last.

    @classmethod
    def from_fields(cls, values: dict[str, Any]) -> SpiderInfo:
        keys, feed = values["keys"], values.get("feed", {})
        return super().from_fields(
            values | {"keys": Keys.from_fields(keys), "feed": FeedOptions.from_fields(feed)}
        )

    def gets_repeats(self, *, is_lone: bool) -> list[str]:
        """The outputs that `unique` can't cover. Only a run's one worker sees every item."""
        if self.untrusted_scrapy and self.keys.items and not self.keeps_items:
            return [*self.own_outputs, "RedisPipeline"]
        return [] if is_lone and self.leases else self.own_outputs


@dataclass(frozen=True, kw_only=True)
class Arguments:
    """`args` have their dates filled in. `written_args` are those of -a before that, if it has any.

    `dates` has the value of each placeholder, as of `dated_at`, which is in ISO 8601 with a zone.
    """

    args: dict[str, str] = field(default_factory=dict)
    written_args: dict[str, str] | None = None
    dates: dict[str, str] = field(default_factory=dict)
    dated_at: str | None = None

    @property
    def args_as_written(self) -> dict[str, str]:
        """The same every night, so a spider's runs are alike if these are."""
        return self.args if self.written_args is None else self.written_args

    @property
    def last_successes(self) -> dict[str, str]:
        """Those of its dates that catch up on missed runs."""
        return {name: day for name, day in self.dates.items() if name.startswith(LAST_SUCCESS)}


def with_dates(text: str, dates: dict[str, str]) -> str:
    """Workers need this too, for the secret arguments that only they have."""
    if not dates:
        return text
    return re.sub(rf"(?<!\$)(?:{'|'.join(map(re.escape, dates))})", lambda m: dates[m[0]], text)


@dataclass(frozen=True)
class DesiredState(Record, Arguments):
    """What `start` asked for, beyond the inventory: -a, -s, and -n for each host.

    `auto_hosts` got `-n auto`. For an earlier fleet, `workers` has the number that it came to.

    `pools` are the inventory's entries for many hosts that were started whole, each with its hosts
    so far. A host that joins one is to have workers, and gets the -n under the entry's name.
    """

    settings: dict[str, str] = field(default_factory=dict)
    workers: dict[str, int] = field(default_factory=dict)
    started_hosts: list[str] = field(default_factory=list)
    auto_hosts: list[str] = field(default_factory=list)
    pools: dict[str, list[str]] = field(default_factory=dict)


class Spiders:
    def __init__(self, client: Redis, names: Names) -> None:
        self._client = client
        self._names = names

    def infos(self) -> dict[str, SpiderInfo]:
        return SpiderInfo.load_all(self._client.hgetall(self._names.spider_infos))

    def info(self, spider: str) -> SpiderInfo | None:
        stored: Any = self._client.hget(self._names.spider_infos, spider)
        return SpiderInfo.load(stored) if stored else None

    def save_info(self, spider: str, info: SpiderInfo) -> None:
        self._client.hset(self._names.spider_infos, spider, info.dump())
        await_replica(self._client, self._names.spider_infos)

    def why_alone(self, spider: str, release: str) -> str | None:
        """What a shared run of this release found only in mid-crawl."""
        stored: Any = self._client.hget(self._names.run_alone, spider)
        of_release, _, sentence = (stored or b"").decode().partition(" ")
        return sentence if of_release == release else None

    def save_why_alone(self, spider: str, release: str, sentence: str) -> None:
        self._client.hset(self._names.run_alone, spider, f"{release} {sentence}")

    def desired_states(self) -> dict[str, DesiredState]:
        return DesiredState.load_all(self._client.hgetall(self._names.desired_states))

    def save_desired_state(self, spider: str, desired: DesiredState) -> None:
        self._client.hset(self._names.desired_states, spider, desired.dump())
        await_replica(self._client, self._names.desired_states)


class Owner(NamedTuple):
    key: str
    project: str
    spider: str


class Owners:
    """Which project uses each queue, dupefilter and item list. All projects share this record."""

    def __init__(self, client: Redis, *, cluster: bool) -> None:
        self._client, self._cluster = client, cluster

    def all(self) -> set[Owner]:
        stored: Any = self._client.smembers(OWNERS)
        return {Owner(*json.loads(entry)) for entry in stored}

    def change(self, add: Iterable[Owner], remove: Iterable[Owner]) -> None:
        for command, owners in ((self._client.sadd, add), (self._client.srem, remove)):
            if entries := [json.dumps(owner) for owner in owners]:
                command(OWNERS, *entries)

    def is_quick_to_scan(self) -> bool:
        size: Any = self._client.dbsize()
        return bool(size <= _KEYS_TO_SCAN)

    def deployed_projects(self) -> Iterator[str]:
        """This scans every key, so it is for what the record does not answer."""
        before, _, after = Names("*", cluster=self._cluster).current.partition("*")
        for key in set(self._client.scan_iter(match=f"{before}*{after}", count=1000)):
            yield key.decode(errors="replace").removeprefix(before).removesuffix(after)
