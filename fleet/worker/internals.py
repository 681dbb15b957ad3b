"""Every use of Scrapy's private parts: the one module to check against a new Scrapy."""

from __future__ import annotations

from typing import Any

from scrapy.crawler import Crawler


def requests_in_progress(crawler: Crawler) -> int:
    slot = _engine_slot(crawler)
    return len(slot.inprogress) if slot else 0


def _engine_slot(crawler: Crawler) -> Any:
    """The engine's state for the open spider. None before it opens and after it closes."""
    attributes = vars(crawler)
    engine = attributes.get("_engine") or attributes.get("engine")
    return getattr(engine, "_slot", None) or getattr(engine, "slot", None)
