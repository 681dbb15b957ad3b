"""Refusing to run before Scrapy has set up logging. It must load without redis-py."""

import logging
import sys
import time
from pathlib import Path
from typing import NoReturn


def log_file() -> str | None:
    """The one that Scrapyd names."""
    path = dict(argument.partition("=")[::2] for argument in sys.argv).get("LOG_FILE")
    return path and str(Path(path).absolute())


def log(level: int, message: str) -> None:
    if path := log_file():
        when, name = time.strftime("%Y-%m-%d %H:%M:%S"), logging.getLevelName(level)
        with Path(path).open("a", encoding="utf-8") as file:
            file.write(f"{when} [fleet] {name}: {message}\n")


def refuse(reason: str) -> NoReturn:
    """Exit with the reason in the job's log, where `fleet start` looks for it."""
    log(logging.CRITICAL, reason)
    sys.exit(reason)
