"""Extensions, middlewares, pipelines and add-ons that switch themselves off as they are built."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import scrapy
from scrapy import addons, middleware
from scrapy.exceptions import NotConfigured
from scrapy.utils import misc

from .hooks import MissingHookError, wrap


def build_component(component: Any, crawler: Any) -> Any:
    """As Scrapy builds a scheduler or a dupefilter."""
    if scrapy.version_info >= (2, 12):
        return misc.build_from_crawler(component, crawler)
    return misc.create_instance(component, None, crawler)  # type: ignore[attr-defined]


def watch_not_configured(notify: Callable[[Any, str], None]) -> None:
    """Call `notify` with each class that raises NotConfigured, and its reason if it gives one."""
    name = "build_from_crawler" if scrapy.version_info >= (2, 12) else "create_instance"

    def watch(module: Any) -> None:
        def build(component: Any, *args: Any, **kwargs: Any) -> Any:
            try:
                return original(component, *args, **kwargs)
            except NotConfigured as error:
                notify(component, str(error))
                raise

        original = wrap(module, name, build)

    with suppress(MissingHookError):  # No guarantee rests on this, and Scrapy logs them too.
        watch(middleware)
        watch(addons)
