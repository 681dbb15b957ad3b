"""What a project and its hosts need, in the same words from a worker and from `doctor`."""

import json
from collections.abc import Collection, Mapping
from typing import Any

from .crawl.failures import SITE_BUDGET
from .crawl.kept import keeps_all
from .crawl.politeness import BAN_SETTING, LIMITS_SETTING
from .project.spiders import PROXY_SETTING, SpiderInfo
from .project.trust import INCREMENTAL

OLDEST_SCRAPY = "2.11"
OLDEST_REDIS_PY = "4.2"
OLDEST_SCRAPY_REDIS = "0.9.1"
NEWEST_TESTED_SCRAPY = "2.20"
USE_TESTED_SCRAPY = f"Install Scrapy {NEWEST_TESTED_SCRAPY} on the hosts, or upgrade fleet."
_DUPEFILTER = 'DUPEFILTER_CLASS = "scrapy_redis.dupefilter.RFPDupeFilter"'
USE_SHARED_DUPEFILTER = f"Set {_DUPEFILTER}."
# Scrapy-Redis's scheduler can't build the default dupefilter of a recent Scrapy.
USE_SHARED_SCHEDULER = f'Set SCHEDULER = "scrapy_redis.scheduler.Scheduler" and {_DUPEFILTER}.'
USE_RUN = (
    "`fleet run` crawls it once, on one worker or shared by several, and needs no change to it."
)
# How a job's error begins if it is the browser's fault.
BROWSER_LOST, NO_BROWSER = "Its browser is lost.", "This host can't start"
TO_GET_A_BROWSER = "To install it,"
OVERRULE = "If that changes no data, set share = true under [spiders.{spider}]."
PLAIN_REQUESTS = (
    "To share it, make each callback a method of the spider, and put only plain data in meta and "
    "cb_kwargs."
)


def on_one_worker(spider: str, why: str, way_out: str) -> str:
    return f"It runs on one worker, as {why}. {way_out.format(spider=spider)}".rstrip()


def cannot_keep_unique(outputs: list[str]) -> str:
    return f"`unique` can't keep repeated items from {' and '.join(outputs)}"


def failed_self_test(scrapy: str, who: str, cause: str = "see the job's log") -> str:
    return (
        f"fleet's self-test fails on Scrapy {scrapy} ({cause}), so {who} as plain Scrapy-Redis. "
        "These guarantees are off: recovery of the pages in flight at a crash, items exactly once, "
        "the list of failures, start requests once, and knowing when it is done. "
        f"{USE_TESTED_SCRAPY}"
    )


def unenforceable(
    spider: str, info: SpiderInfo, settings: Mapping[str, Any], steered_by: Collection[str]
) -> tuple[str, str] | None:
    """Why a worker with these settings must fetch nothing, and the next step. `steered_by` has the
    commands whose rules are in force."""
    if settings.get(PROXY_SETTING) and (handler := info.own_download_handler):
        return (
            f"{spider} downloads with {handler}, so its requests might bypass the proxy.",
            "Take that out of DOWNLOAD_HANDLERS. Or remove the inventory's proxy, and give the "
            "handler one in its own way, as with https_proxy in the spider's env.",
        )
    scrapy = info.untrusted_scrapy
    if settings.get(PROXY_SETTING) and "sending" in info.failed_hooks:
        return (
            f"fleet's self-test fails on Scrapy {scrapy}, so requests might bypass the proxy.",
            USE_TESTED_SCRAPY,
        )
    limits = settings.get(LIMITS_SETTING) or {}
    is_set = {
        "rate_limit": any((json.loads(limits) if isinstance(limits, str) else limits).values()),
        "ban": settings.get(BAN_SETTING),
        "max_pages_per_site": settings.get(SITE_BUDGET),
        "incremental" if settings.get(INCREMENTAL) else "keep_pages": keeps_all(settings),
    }
    keys = [key for key, value in is_set.items() if value]
    if info.leases or not (keys or steered_by):
        return None
    rules = ", ".join([*keys, *(f"`fleet {command}`" for command in steered_by)])
    undo = {"throttle": "--reset", "exclude": "--undo"}
    steps = [f"remove {', '.join(keys)} from the inventory"] if keys else []
    steps += [f"use `fleet {command} {spider} {undo[command]}`" for command in steered_by]
    return (
        f"{spider}'s {rules} can't be enforced without the worker runtime. {info.warnings[0]}",
        f"Change that, or {' and '.join(steps)}.",
    )


def how_to_keep_items(spider: str) -> str:
    return f"keep_items = true under [spiders.{spider}] keeps every item for `fleet items`."
