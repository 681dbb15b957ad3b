"""Scrapy's httpx download handler, the only one of its own that can use a SOCKS proxy."""

import logging
from importlib import import_module

from scrapy.settings import BaseSettings

_MODULE = "scrapy.core.downloader.handlers._httpx"


class NoSocksSupportError(Exception):
    pass


def use_socks_handler(settings: BaseSettings, priority: int) -> None:
    """Raises if this worker can't, so that it never starts."""
    if obstacle := _obstacle():
        raise NoSocksSupportError(f"A SOCKS proxy needs Scrapy's httpx handler. {obstacle}")
    for scheme in ("http", "https"):
        settings["DOWNLOAD_HANDLERS"].set(scheme, f"{_MODULE}.HttpxDownloadHandler", priority)
    # Scrapy quiets these only under their old names. At DEBUG they print the proxy's login.
    for library in ("httpx2", "httpcore2"):
        logging.getLogger(library).setLevel(logging.WARNING)


def _obstacle() -> str | None:
    try:
        is_installed = getattr(import_module(_MODULE), "HAS_SOCKS", False)
    except ImportError:
        is_installed = False
    if not is_installed:
        return "Install it on this host: pip install 'scrapy>=2.17' 'httpx2[socks]'"
    if not import_module("scrapy.utils.asyncio").is_asyncio_available():
        return "That needs the asyncio reactor, so remove the TWISTED_REACTOR setting."
    return None
