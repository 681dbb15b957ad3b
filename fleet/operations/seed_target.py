"""Where a spider's seeds go, and in what form. Nothing here is guessed."""

import codecs
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace

from fleet.errors import FleetError, UsageError
from fleet.operations.context import Fleet
from fleet.operations.keys import current_profile, keys_for
from fleet.operations.orders import inputs_of
from fleet.operations.roll_call import roll_call
from fleet.seeds import Spool
from fleet.store.crawl.seeding import type_of
from fleet.store.project.spiders import DesiredState, SpiderInfo

_LOCK_PATIENCE_SECONDS = 60
_KEY_TYPES = ("list", "set", "zset")


@dataclass(frozen=True)
class Target:
    spider: str
    key: str
    kind: str
    wraps_urls: bool
    encoding: str
    priority: int

    def encode(self, seeds: list[str]) -> list[bytes]:
        text = as_json(seeds) if self.wraps_urls else "\n".join(seeds)
        return text.encode(self.encoding).split(b"\n") if seeds else []


def as_json(seeds: list[str]) -> str:
    """One object a line."""
    text = "\n".join(seeds)
    if text.isascii() and '"' not in text and "\\" not in text:
        return '{"url": "' + text.replace("\n", '"}\n{"url": "') + '"}'
    return "\n".join(seed if seed[0] == "{" else json.dumps({"url": seed}) for seed in seeds)


def profile_for_seeding(fleet: Fleet, spider: str, args: Mapping[str, str]) -> SpiderInfo | None:
    """None for a spider that fleet did not deploy, whose key the inventory names."""
    deployed = fleet.store.releases.current()
    if fleet.inventory.spider(spider).start_key and not (deployed and spider in deployed.spiders):
        if args:
            raise UsageError(f"-a has no effect: fleet did not deploy {spider}.", "Leave it out.")
        return None
    if deployed is None:
        raise FleetError(
            f"{spider}'s start key is not known, as there is no release yet.",
            f"Run `fleet deploy`, or set start_key and start_key_type under [spiders.{spider}].",
        )
    release = fleet.release_with(spider).name
    recorded = fleet.store.spiders.desired_states().get(spider, DesiredState())
    plan = replace(recorded, args=dict(args) or recorded.args)
    profile = fleet.store.spiders.infos().get(spider)
    if profile and profile.inputs == inputs_of(fleet.inventory, spider, release, plan):
        return profile

    with fleet.locked(f"seed {spider}", _LOCK_PATIENCE_SECONDS):
        survey = roll_call(fleet)
        is_running = any(not worker.foreign for worker in survey.workers_of(spider))
        if is_running and plan != recorded:
            raise UsageError(
                "Workers are running with other arguments, and a crawl has one set of them.",
                f"Leave out -a, or run `fleet stop {spider}` first.",
            )
        if is_running and (profile := fleet.store.spiders.infos().get(spider)):
            return profile
        return current_profile(fleet, survey, spider, release, plan)


def target_for(
    fleet: Fleet, spider: str, profile: SpiderInfo | None, spool: Spool, priority: int | None
) -> Target:
    """Raises unless every seed in the spool can go there."""
    keys = keys_for(fleet.inventory.spider(spider), profile)
    if keys.start is None:
        raise UsageError(
            f"{spider} reads no start URLs from Redis.",
            "Start it without --url and --file, or make it a RedisSpider.",
        )
    kind = _key_type(fleet, spider, keys.start, keys.start_type)
    if priority and (kind == "set" or (kind == "list" and priority < 0)):
        limit = "has no order" if kind == "set" else "has no place behind later seeds"
        raise UsageError(
            f"--priority {priority} can't work: {keys.start} is a {kind}, which {limit}.",
            "Leave it out, or have the spider use REDIS_START_URLS_AS_ZSET.",
        )
    wraps_urls = not spool.is_raw and _seed_format(fleet, spider, profile, spool) == "json"
    encoding = profile.encoding if profile else "utf-8"
    target = Target(spider, keys.start, kind, wraps_urls, encoding, priority or 0)
    if codecs.lookup(encoding).name != "utf-8":
        _refuse_unencodable(target, spool)
    return target


def _key_type(fleet: Fleet, spider: str, key: str, expected: str | None) -> str:
    found = type_of(fleet.store.client, key)
    kind = expected or found
    if kind is None:
        raise UsageError(
            f"{key} does not exist yet, so its type is not known.",
            f'Set start_key_type = "list" (Scrapy-Redis\'s default), "set" or "zset" under '
            f"[spiders.{spider}].",
        )
    if found not in (None, kind) or kind not in _KEY_TYPES:
        raise UsageError(
            f"The Redis key {key} is a {found}, and the spider needs a "
            f"{expected or 'list, set or zset'} there. Nothing was written.",
            "Rename or delete that key, or change the spider's settings to match it.",
        )
    return kind


def _seed_format(fleet: Fleet, spider: str, profile: SpiderInfo | None, spool: Spool) -> str:
    # Without a report, the plainest form that can carry the seeds is the likeliest to be read.
    plainest = "json" if spool.has_objects else "url"
    form = fleet.inventory.spider(spider).seed_format
    form = form or (profile.seed_format if profile else plainest)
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
