"""Taking things out of a crawl, together with what fleet has recorded about them."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from redis import Redis, ResponseError

from ..client import scripts
from ..names import CrawlNames
from ..project.spiders import Keys
from .frontier import record_field

Part = Literal["seeds", "queue", "dupefilter", "failed", "items"]
FRONTIER: tuple[Part, ...] = ("seeds", "queue", "dupefilter")

_FAILURE_FIELDS = {"unlisted", "failure_bytes"}
_BATCH = 500


class Found(NamedTuple):
    in_dupefilter: bool
    was_start_url: bool


def keys_by_part(keys: Keys) -> dict[Part, str]:
    """Those that the spider has. Of several start keys, only the first."""
    every: dict[Part, str | None] = {
        "seeds": keys.start,
        "queue": keys.queue,
        "dupefilter": keys.dupefilter,
        "items": keys.items,
    }
    return {part: key for part, key in every.items() if key}


def every_key(keys: Keys) -> list[tuple[Part, str]]:
    more: list[tuple[Part, str]] = [("seeds", key) for key in keys.more_starts]
    return [*keys_by_part(keys).items(), *more]


class Clearing:
    def __init__(self, client: Redis, names: CrawlNames, keys: Keys) -> None:
        self._client = client
        self._names = names
        self._keys = keys

    def forget(self, fingerprints: Mapping[str, str]) -> dict[str, Found]:
        """Takes fingerprints by URL, and says where each URL was."""
        names, urls, found = self._names, list(fingerprints), []
        keys = [self._keys.dupefilter or "", names.accepted, names.state, names.saved_dupefilter]
        for i in range(0, len(urls), _BATCH):
            pairs = [(fingerprints[u], f"{self._keys.start} {u}") for u in urls[i : i + _BATCH]]
            found += scripts.run(
                self._client, "queue/forget", keys, [v for pair in pairs for v in pair]
            )
        return {url: Found(*map(bool, places)) for url, places in zip(urls, found, strict=True)}

    def clear(self, parts: Collection[Part]) -> None:
        """No worker may be running or hold anything."""
        spiders = [key for part, key in every_key(self._keys) if part in parts]
        fleets = [key for part in parts for key in self._records_of(part)]
        if all(part in parts for part in FRONTIER):  # Or what is left may need the sign-in.
            fleets += [*self._names.cookies, *self._names.of_sites, self._names.exclusions]
        was_drained = not {self._names.drained, self._names.staged_items}.isdisjoint(fleets)
        keys = [self._names.state, *spiders, *fleets]
        scripts.run(self._client, "crawl/clear", keys, sorted(self._state_fields_of(parts)))
        if was_drained:  # Or its destinations would seem to be ahead of Redis.
            with suppress(ResponseError):  # A drain then asks.
                self._client.incr(self._names.items_era)

    def _drain_keys(self) -> list[str]:
        prefix = self._names.prefix
        every = _scan(self._client, re.sub(r"[\\*?\[\]]", r"\\\g<0>", prefix) + "*")
        return [key for key in every if key.removeprefix(prefix).startswith(("drain", "staged-"))]

    def _records_of(self, part: Part) -> list[str]:
        if part == "items":
            return [*self._drain_keys(), *self._names.of_coverage, self._names.item_types]
        names = self._names
        _, _, crash_counts, retried, failures, failed_work, unlisted, start_sent = names.for_scripts
        return {
            "seeds": [names.accepted, names.site_returned],
            "queue": [
                crash_counts,
                retried,
                names.parts,
                names.committed_parts,
                names.site_returned,
            ],
            "dupefilter": [names.accepted, start_sent, *names.of_coverage],
            "failed": [failures, failed_work, unlisted, *names.failure_indexes],
        }[part]

    def _state_fields_of(self, parts: Collection[Part]) -> set[str]:
        of_dupefilter = {
            "start",
            "count:start_errors",
            "round_began",
            record_field(self._keys.dupefilter),
        }
        fields = of_dupefilter if "dupefilter" in parts else set()
        if "seeds" in parts or "queue" in parts:
            fields |= {"surveyed_seeds", "surveyed_requests"}
        if "dupefilter" in parts or "items" in parts:
            fields.add("repeated")
        if "seeds" in parts:
            fields.add("urgent_seeds")
        if all(part in parts for part in FRONTIER):
            stored: Any = self._client.hkeys(self._names.state)
            fields |= {field.decode() for field in stored} - _FAILURE_FIELDS
        return fields | _FAILURE_FIELDS if "failed" in parts else fields


def _scan(client: Redis, pattern: str) -> set[str]:
    return {key.decode(errors="replace") for key in client.scan_iter(match=pattern, count=1000)}
