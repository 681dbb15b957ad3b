"""Reports each component that the project enabled, and that switched itself off."""

from typing import Any

from scrapy.settings import BaseSettings
from scrapy.utils.misc import load_object

from ..compat.components import watch_not_configured
from ..job import Job

_LISTS = ("ADDONS", "EXTENSIONS", "DOWNLOADER_MIDDLEWARES", "SPIDER_MIDDLEWARES", "ITEM_PIPELINES")
# Scrapy lists these itself, and a project enables them with a setting.
_SWITCHES = {"HttpCacheMiddleware": "HTTPCACHE_ENABLED", "MemoryUsage": "MEMUSAGE_LIMIT_MB"}
_FEEDS_FAILED = "a feed's storage or format can't be used, so no feed is written"
_MAX_REASON_LENGTH = 300


class DisabledComponents:
    def __init__(self, settings: BaseSettings, job: Job) -> None:
        self._settings, self._job = settings, job
        self._found: dict[str, str] = {}
        watch_not_configured(self._note)

    def read(self) -> dict[str, Any]:
        return {"disabled_components": self._found}

    def _note(self, component: Any, reason: str) -> None:
        settings, name = self._settings, component.__name__
        if name == "FeedExporter":
            is_enabled = bool(settings.getdict("FEEDS") or settings.get("FEED_URI"))
            reason = reason or _FEEDS_FAILED
        elif name in _SWITCHES:
            is_enabled = settings.get(_SWITCHES[name]) not in (None, 0, "0", "False", "false")
        else:
            is_enabled = self._is_listed(component)
        if is_enabled:
            reason = self._job.secrets.mask(reason)[:_MAX_REASON_LENGTH]
            self._found = self._found | {f"{component.__module__}.{name}": reason}

    def _is_listed(self, component: Any) -> bool:
        # By name first, so that nothing is imported before Scrapy would import it.
        return any(
            entry is component
            or (str(entry).endswith(f".{component.__name__}") and load_object(entry) is component)
            for setting in _LISTS
            for entry, order in self._settings.getdict(setting).items()
            if order is not None
        )
