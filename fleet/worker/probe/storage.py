"""What becomes of a spider's items, and what it keeps on each host or worker and not in Redis."""

import inspect
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from scrapy import Spider
from scrapy.settings import BaseSettings

from ...store.project.spiders import DELTAFETCH, KEEP_ITEMS, TRIAL, SpiderInfo
from ..compat.introspection import components, item_pipelines
from .pipelines import Pipeline
from .source import Project

# A probe builds none of the project's extensions, and has their list under this name.
UNBUILT_EXTENSIONS = "FLEET_UNBUILT_EXTENSIONS"
_KEPT_DIRECTLY = "keep_items stores its items, but not exactly once: that needs the runtime."
_CLOSE_LIMITS = (
    "ITEMCOUNT",
    "PAGECOUNT",
    "ERRORCOUNT",
    "TIMEOUT",
    "PAGECOUNT_NO_ITEM",
    "TIMEOUT_NO_ITEM",
)


def with_storage(
    info: SpiderInfo, spider: Spider, project: Project, run_items: str | None = None
) -> SpiderInfo:
    """`run_items` is a run's item list. It also takes the items that nothing else stores, and a
    copy of those that a RedisPipeline does."""
    settings = spider.settings
    delivers_items = bool(run_items and item_pipelines(settings) and not settings.get(TRIAL))
    classes = filter(inspect.isclass, components(settings, "ITEM_PIPELINES"))
    pipelines = [Pipeline(project, cls) for cls in classes]
    storing = [each.name for each in pipelines if each.stores]
    info = replace(
        info,
        unshared=dict(_unshared(settings, info.leases)),
        delivers_items=delivers_items,
        own_outputs=storing + ["its feeds"] * _has_feed(settings),
        may_hold_back=[each.name for each in pipelines if each.holds_back],
    )
    if info.keys.items:  # A RedisPipeline keeps them already.
        return info
    is_kept_by_run = delivers_items or (run_items and not _stores_items(settings))
    if not (settings.getbool(KEEP_ITEMS) or is_kept_by_run):
        return replace(info, counts_items=info.leases)
    key = (settings.get("REDIS_ITEMS_KEY") or "%(spider)s:items") % {"spider": spider.name}
    if item_pipelines(settings):  # It chooses a key for each item, and may choose that one.
        key += ":kept"
    key = run_items or key
    warnings = info.warnings if info.leases else [*info.warnings, _KEPT_DIRECTLY]
    return replace(info, keys=replace(info.keys, items=key), keeps_items=True, warnings=warnings)


def close_limits(settings: BaseSettings) -> dict[str, float]:
    """The CLOSESPIDER_* settings that are on, each by the end of its name in lower case."""
    limits = {name.lower(): settings.getfloat(f"CLOSESPIDER_{name}") for name in _CLOSE_LIMITS}
    return {name: limit for name, limit in limits.items() if limit > 0}


def _stores_items(settings: BaseSettings) -> bool:
    return _has_feed(settings) or bool(components(settings, "ITEM_PIPELINES"))


def _has_feed(settings: BaseSettings) -> bool:
    return bool(settings.getdict("FEEDS") or settings.get("FEED_URI"))


def _unshared(settings: BaseSettings, has_leases: bool) -> Iterator[tuple[str, str]]:
    """Each setting or class that is not shared by the crawl's workers, with its kind."""
    for name in ("FILES_STORE", "IMAGES_STORE"):
        if (store := settings.get(name)) and _is_local(store):
            yield name, "files"
    is_stock_cache = _path_of(settings["HTTPCACHE_STORAGE"]).startswith("scrapy.")
    if settings.getbool("HTTPCACHE_ENABLED") and is_stock_cache:
        yield "HTTPCACHE_ENABLED", "cache"
    if settings.getbool(DELTAFETCH):
        yield DELTAFETCH, "cache"
    if not has_leases:
        yield from ((f"CLOSESPIDER_{name.upper()}", "limit") for name in close_limits(settings))
    if _path_of(settings["STATS_CLASS"]).startswith("scrapy."):
        yield from ((monitor, "stats") for monitor in _monitors(settings))


def _monitors(settings: BaseSettings) -> Iterator[str]:
    """Any code can read stats, so beyond these settings only a name gives a monitor away."""
    if settings.getbool("SPIDERMON_ENABLED"):
        yield "SPIDERMON_ENABLED"
    if settings.getlist("STATSMAILER_RCPTS"):
        yield "STATSMAILER_RCPTS"
    extensions = settings.getdict("EXTENSIONS") or settings.getdict(UNBUILT_EXTENSIONS)
    for extension, order in extensions.items():
        path = _path_of(extension)
        is_monitor = any(word in path.lower() for word in ("monitor", "stats"))
        if is_monitor and order is not None and not path.startswith("scrapy."):
            yield path


def _is_local(store: str | Path) -> bool:
    return "://" not in str(store) or str(store).startswith("file://")


def _path_of(component: Any) -> str:
    if isinstance(component, str):
        return component
    return f"{component.__module__}.{component.__name__}"
