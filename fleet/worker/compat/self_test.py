"""Finds out which hooks work with this host's Scrapy, by running hook_tests.py.

That takes a process of its own, as it needs a reactor and patches classes. It takes about a
second, so its result is remembered on the host until Scrapy, Scrapy-Redis or this package changes.
"""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal, get_args

import scrapy
import scrapy_redis
import twisted

# Hooks pass or fail in these groups. "requests" has those that follow a request to its items.
Group = Literal[
    "requests", "sending", "start", "scrapy-redis", "feeds", "cookies",
    "queues", "filters", "media", "sitemaps", "robots", "cache", "reuse",
]  # fmt: skip
TIMEOUT_SECONDS = 45
# A group may fail by accident, as on a full disk, so it is tried again after this long.
FAILURE_SECONDS = 3600


def broken_hooks() -> dict[Group, list[str]]:
    """What is wrong in each group that fails. Call it once any reactor is installed."""
    reactor = sys.modules.get("twisted.internet.reactor")
    reactor_path = f"{type(reactor).__module__}.{type(reactor).__name__}" if reactor else ""
    saved = Path(tempfile.gettempdir(), f"fleet-self-test-{_digest(reactor_path)}")
    with suppress(OSError, ValueError):
        broken: dict[Group, list[str]] = json.loads(saved.read_bytes())
        if not broken or time.time() - saved.stat().st_mtime < FAILURE_SECONDS:
            return broken
    broken = _run_tests(reactor_path)
    if "requests" not in broken:  # That is also how a busy host's timeout shows.
        with suppress(OSError):
            saved.unlink(missing_ok=True)
            with saved.open("x") as file:  # Never through a link that another user has put there.
                json.dump(broken, file)
    return broken


def _digest(reactor: str) -> str:
    digest = hashlib.sha256(f"{sys.version} {twisted.__version__} {reactor}".encode())
    for package in (scrapy.__file__, scrapy_redis.__file__, __file__):
        for file in sorted(Path(package).parent.rglob("*.py")):
            digest.update(file.read_bytes())
    return digest.hexdigest()[:32]


def _run_tests(reactor: str) -> dict[Group, list[str]]:
    command = [sys.executable, "-m", f"{__package__}.hook_tests", reactor]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    try:
        with tempfile.TemporaryDirectory() as folder:
            ran = subprocess.run(
                command,
                cwd=folder,
                env=env,
                capture_output=True,
                errors="replace",
                timeout=TIMEOUT_SECONDS,
                check=False,
            )
        if not ran.returncode:
            return dict(json.loads(ran.stdout.splitlines()[-1]))
        cause = ran.stderr.strip().splitlines()[-1:] or ["its crawls were killed"]
    except subprocess.TimeoutExpired:
        cause = [f"its crawls did not end in {TIMEOUT_SECONDS} s"]
    return dict.fromkeys(get_args(Group), cause)
