"""Keeps the spider's child processes from holding on to Scrapyd's pipes.

Scrapyd frees a job's slot only when those pipes close, so a browser or a `sleep` that outlives the
job would keep it listed as running.
"""

import os
import sys
from typing import TextIO


def keep_pipes_private(log_file: str | None) -> None:
    """Python's own output still goes to Scrapyd. That of child processes goes to the job's log."""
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
