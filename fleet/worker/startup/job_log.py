"""The job's log before Scrapy has set up logging. It must load without redis-py."""

import logging
import os
import sys
import time
from pathlib import Path
from typing import NoReturn, TextIO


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


def keep_pipes_private(log_file: str | None) -> None:
    """Python's own output still goes to Scrapyd. That of child processes goes to the job's log.

    Scrapyd frees a job's slot only when its pipes close, so a browser or a `sleep` that held them
    and outlived the job would keep it listed as running.
    """
    sys.stdout, sys.stderr = _private_copy(sys.stdout), _private_copy(sys.stderr)
    pipes = sys.stdout.fileno(), sys.stderr.fileno()
    _redirect((0,), os.devnull, os.O_RDONLY)
    _redirect((1, 2), log_file or os.devnull, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    if hasattr(os, "register_at_fork"):  # A fork that runs no program keeps even private files.
        os.register_at_fork(after_in_child=lambda: [os.dup2(2, pipe, False) for pipe in pipes])


def _private_copy(stream: TextIO) -> TextIO:
    stream.flush()
    copy = os.dup(stream.fileno())
    return os.fdopen(copy, "w", buffering=1, encoding=stream.encoding, errors=stream.errors)


def _redirect(numbers: tuple[int, ...], path: str, flags: int) -> None:
    file = os.open(path, flags, 0o666)
    for number in numbers:
        os.dup2(file, number)
    os.close(file)
