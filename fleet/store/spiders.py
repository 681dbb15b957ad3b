"""What each spider reported about itself, and what `start` asked of it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from redis import Redis

from .connection import await_replica
from .names import Names
from .record import Record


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

    @classmethod
    def default(cls, spider: str) -> Keys:
        return cls(
            start=f"{spider}:start_urls",
            queue=f"{spider}:requests",
            dupefilter=f"{spider}:dupefilter",
            items=f"{spider}:items",
        )


@dataclass(frozen=True)
class Profile(Record):
    """What a built spider is really like. `inputs` names the code, arguments and settings."""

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

    @classmethod
    def from_fields(cls, values: dict[str, Any]) -> Profile:
        return super().from_fields(values | {"keys": Keys.from_fields(values["keys"])})


@dataclass(frozen=True)
class Plan(Record):
    """What `start` asked for, beyond the inventory: -a, -s, and -n for each host."""

    args: dict[str, str] = field(default_factory=dict)
    settings: dict[str, str] = field(default_factory=dict)
    workers: dict[str, int] = field(default_factory=dict)
    started_hosts: list[str] = field(default_factory=list)


class Spiders:
    def __init__(self, client: Redis, names: Names) -> None:
        self._client = client
        self._names = names

    def profiles(self) -> dict[str, Profile]:
        return Profile.load_all(self._client.hgetall(self._names.profiles))

    def save_profile(self, spider: str, profile: Profile) -> None:
        self._client.hset(self._names.profiles, spider, profile.dump())
        await_replica(self._client, self._names.profiles)

    def plans(self) -> dict[str, Plan]:
        return Plan.load_all(self._client.hgetall(self._names.plans))

    def save_plan(self, spider: str, plan: Plan) -> None:
        self._client.hset(self._names.plans, spider, plan.dump())
        await_replica(self._client, self._names.plans)
