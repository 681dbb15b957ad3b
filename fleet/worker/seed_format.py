"""Whether a spider wants its seeds as plain URLs or as JSON."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

from scrapy import Request
from scrapy.utils.misc import arg_to_iter

from .introspection import overrides

_TRIAL_HOST = "fleet-probe.invalid"


def seed_format_of(spider: Any, *, may_try: bool) -> str | None:
    """JSON where it works, as stock spiders warn of each plain URL. None if neither form does.

    A project's own reader is tried on a seed that is never fetched.
    """
    if not overrides(spider, "make_request_from_data"):
        return "json"
    url = f"http://{_TRIAL_HOST}/"
    trials = {"json": json.dumps({"url": url}), "url": url} if may_try else {}
    return next((form for form, seed in trials.items() if _understands(spider, seed)), None)


def _understands(spider: Any, seed: str) -> bool:
    with suppress(Exception):
        made = spider.make_request_from_data(spider.server.get_encoder().decode(seed.encode()))
        request = made if isinstance(made, Request) else next(iter(arg_to_iter(made)))
        return _TRIAL_HOST in request.url and "%22" not in request.url
    return False
