"""Scrapy's components: which ones a project has, which are its own, and how they are built."""

import inspect
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import scrapy
from pydispatch import dispatcher
from scrapy import addons, middleware
from scrapy.exceptions import NotConfigured
from scrapy.settings import BaseSettings
from scrapy.utils import misc
from scrapy.utils.conf import build_component_list
from scrapy.utils.misc import load_object
from scrapy_redis.pipelines import RedisPipeline

from .hooks import MissingHookError, wrap


def parameters_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """Without evaluating annotations, which may name what is imported only for type checkers."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.STRING).parameters
    return inspect.signature(function).parameters


def overrides(spider: object, method: str) -> bool:
    module = getattr(getattr(spider, method, None), "__module__", None)
    return module is not None and module not in ("scrapy.spiders", "scrapy_redis.spiders")


def is_from_scrapy(class_or_method: object) -> bool:
    return getattr(class_or_method, "__module__", "").startswith("scrapy.")


def components(settings: BaseSettings, setting: str) -> list[Any]:
    return [load_object(path) for path in build_component_list(settings.getwithbase(setting))]


def running_components(crawler: Any) -> list[Any]:
    """The built extensions, middlewares and pipelines."""
    scraper, downloader = crawler.engine.scraper, crawler.engine.downloader
    managers = (crawler.extensions, downloader.middleware, scraper.spidermw, scraper.itemproc)
    return [each for manager in managers for each in getattr(manager, "middlewares", ())]


def listeners(crawler: Any, signal: object) -> list[Any]:
    """The functions that are connected to a signal, or for methods, their objects."""
    receivers = dispatcher.liveReceivers(dispatcher.getAllReceivers(crawler, signal))
    return [getattr(receiver, "__self__", receiver) for receiver in receivers]


def item_pipelines(settings: BaseSettings) -> list[Any]:
    """The enabled RedisPipeline and its subclasses."""
    enabled = components(settings, "ITEM_PIPELINES")
    return [each for each in enabled if inspect.isclass(each) and issubclass(each, RedisPipeline)]


def own_download_handlers(settings: BaseSettings) -> dict[str, str]:
    """The path of each HTTP download handler that is not Scrapy's, by scheme. None is imported."""
    chosen = settings.getdict("DOWNLOAD_HANDLERS")
    paths = {
        scheme: each if isinstance(each, str) else f"{each.__module__}.{each.__name__}"
        for scheme in ("http", "https")
        if (each := chosen.get(scheme))
    }
    return {scheme: path for scheme, path in paths.items() if not path.startswith("scrapy.")}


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
