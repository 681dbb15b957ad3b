"""Refusing to run before Scrapy has set up logging. It must load beside any Scrapy-Redis."""

import logging
import re
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from ...store.advice import OLDEST_SCRAPY_REDIS


def log_file() -> str | None:
    """The one that Scrapyd names."""
    return dict(argument.partition("=")[::2] for argument in sys.argv).get("LOG_FILE")


def log(level: int, message: str) -> None:
    if path := log_file():
        when, name = time.strftime("%Y-%m-%d %H:%M:%S"), logging.getLevelName(level)
        with Path(path).open("a", encoding="utf-8") as file:
            file.write(f"{when} [fleet] {name}: {message}\n")


def refuse(reason: str) -> NoReturn:
    """Exit with the reason in the job's log, where `fleet start` looks for it."""
    log(logging.CRITICAL, reason)
    sys.exit(reason)


def refuse_old_scrapy_redis(project_folders: Iterable[Path]) -> None:
    if any((folder / "scrapy_redis").is_dir() for folder in project_folders):
        return  # The project's own copy is the one that is imported.
    with suppress(ImportError):
        from scrapy_redis import __version__ as version

        if _minor_release(version) < _minor_release(OLDEST_SCRAPY_REDIS):
            refuse(
                f"This host has scrapy-redis {version}, and fleet needs {OLDEST_SCRAPY_REDIS} or "
                f"later. Run pip install 'scrapy-redis>={OLDEST_SCRAPY_REDIS}' there."
            )


def _minor_release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:2]]
