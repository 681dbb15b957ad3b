"""Scrapy's httpx download handler, the only one of its own that can use a SOCKS proxy."""

import logging
from importlib import import_module

from scrapy.settings import BaseSettings

from .introspection import own_download_handlers

_MODULE = "scrapy.core.downloader.handlers._httpx"


class NoSocksSupportError(Exception):
    pass


def use_socks_handler(settings: BaseSettings, priority: int) -> None:
    """Raises if this worker can't, so that it never starts."""
    if obstacle := _obstacle(settings):
        raise NoSocksSupportError(f"A SOCKS proxy needs Scrapy's httpx handler. {obstacle}")
    for scheme in ("http", "https"):
        settings["DOWNLOAD_HANDLERS"].set(scheme, f"{_MODULE}.HttpxDownloadHandler", priority)
    # Scrapy quiets these only under their old names. At DEBUG they print the proxy's login.
    for library in ("httpx2", "httpcore2"):
        logging.getLogger(library).setLevel(logging.WARNING)


def _obstacle(settings: BaseSettings) -> str | None:
    try:
        is_installed = getattr(import_module(_MODULE), "HAS_SOCKS", False)
    except ImportError:
        is_installed = False
    if not is_installed:
        return "Install it on this host: pip install 'scrapy>=2.17' 'httpx2[socks]'"
    for handler in own_download_handlers(settings).values():
        return f"Take {handler} out of DOWNLOAD_HANDLERS, or use an http:// proxy."
    if not import_module("scrapy.utils.asyncio").is_asyncio_available():
        return "That needs the asyncio reactor, so remove the TWISTED_REACTOR setting."
    return None
