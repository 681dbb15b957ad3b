"""Scrapy's components: which ones a project has, which are its own, and how they are built."""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import scrapy
from scrapy import addons, middleware
from scrapy.exceptions import NotConfigured
from scrapy.settings import BaseSettings
from scrapy.utils import misc
from scrapy.utils import signal as signal_utils
from scrapy.utils.conf import build_component_list
from scrapy.utils.misc import load_object
from scrapy.utils.project import get_project_settings
from scrapy_redis.pipelines import RedisPipeline

from .hooks import MissingHookError, wrap

# A settings priority above the command line's 40, so that nothing in the project can override it.
FORCED = 100
BROWSER_HANDLER = "scrapy_playwright.handler.ScrapyPlaywrightDownloadHandler"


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


@cache
def extends(cls: Any, name: str) -> bool:
    """Whether it is Scrapy's class of that name, or a subclass. Importing that class may be slow,
    or warn that it is deprecated."""
    bases = getattr(cls, "__mro__", ())
    return any(base.__name__ == name and is_from_scrapy(base) for base in bases)


def path_of(component: Any) -> str:
    is_path = isinstance(component, str)
    return component if is_path else f"{component.__module__}.{component.__name__}"


def add_component(settings: BaseSettings, setting: str, component: type, order: float) -> None:
    """Among Scrapy's own, which stay when a project replaces the whole of its setting."""
    settings[f"{setting}_BASE"].set(path_of(component), order, FORCED)


def orders_of(settings: BaseSettings, setting: str) -> list[tuple[Any, float]]:
    """Each enabled component, with its order."""
    orders = settings.getwithbase(setting).items()
    return [(load_object(path), order) for path, order in orders if order is not None]


def components(settings: BaseSettings, setting: str) -> list[Any]:
    return [load_object(path) for path in build_component_list(settings.getwithbase(setting))]


def running_components(crawler: Any) -> list[Any]:
    """The built extensions, middlewares and pipelines."""
    scraper, downloader = crawler.engine.scraper, crawler.engine.downloader
    managers = (crawler.extensions, downloader.middleware, scraper.spidermw, scraper.itemproc)
    return [each for manager in managers for each in getattr(manager, "middlewares", ())]


def may_be_heard(crawler: Any, signal: object) -> bool:
    """Whether anything but Scrapy listens to a signal. It may, if this Scrapy can't list them."""
    dispatcher: Any = signal_utils
    try:
        receivers = list(dispatcher.liveReceivers(dispatcher.getAllReceivers(crawler, signal)))
    except (AttributeError, TypeError):
        return True
    return not all(is_from_scrapy(getattr(each, "__self__", each)) for each in receivers)


def item_pipelines(settings: BaseSettings) -> list[Any]:
    """The enabled RedisPipeline and its subclasses."""
    enabled = components(settings, "ITEM_PIPELINES")
    return [each for each in enabled if inspect.isclass(each) and issubclass(each, RedisPipeline)]


def has_media_pipeline(settings: BaseSettings) -> bool:
    return any(extends(each, "MediaPipeline") for each in components(settings, "ITEM_PIPELINES"))


def own_download_handler(settings: BaseSettings) -> str | None:
    """The path of an HTTP download handler that fleet can't give a proxy. None is imported."""
    chosen = map(settings.getdict("DOWNLOAD_HANDLERS").get, ("http", "https"))
    paths = set(map(path_of, filter(None, chosen))) - {BROWSER_HANDLER}
    paths.update(map(path_of, filter(None, settings.getdict("DOWNLOAD_HANDLERS_BY_NAME").values())))
    return max((path for path in paths if not path.startswith("scrapy.")), default=None)


def settings_of_each_spider(overrides: Mapping[str, Any]) -> Iterator[BaseSettings]:
    project = get_project_settings()
    project.setdict(dict(overrides), "cmdline")
    loader = load_object(project["SPIDER_LOADER_CLASS"]).from_settings(project)
    for name in loader.list():
        settings = project.copy()
        settings.setdict(loader.load(name).custom_settings or {}, "spider")
        yield settings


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
