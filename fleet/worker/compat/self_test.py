"""Finds out whether the hooks work with this host's Scrapy, by running `trial/`.

That takes a process of its own, as it needs a reactor and patches classes. It takes about a
second, so a pass is remembered on the host until Scrapy, Scrapy-Redis or this package changes.
"""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import scrapy
import scrapy_redis
import twisted

TIMEOUT_SECONDS = 45


def broken_hooks() -> list[str]:
    """What is wrong, in a few words for each hook. Call it once any reactor is installed."""
    reactor = sys.modules.get("twisted.internet.reactor")
    reactor_path = f"{type(reactor).__module__}.{type(reactor).__name__}" if reactor else ""
    passed = Path(tempfile.gettempdir(), f"fleet-self-test-{_digest(reactor_path)}")
    if passed.exists():
        return []
    if not (broken := _run_trial(reactor_path)):
        with suppress(OSError):
            passed.touch(exist_ok=False)
    return broken


def _digest(reactor: str) -> str:
    digest = hashlib.sha256(f"{sys.version} {twisted.__version__} {reactor}".encode())
    for package in (scrapy.__file__, scrapy_redis.__file__, __file__):
        for file in sorted(Path(package).parent.rglob("*.py")):
            digest.update(file.read_bytes())
    return digest.hexdigest()[:32]


def _run_trial(reactor: str) -> list[str]:
    command = [sys.executable, "-m", f"{__package__}.trial", reactor]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    try:
        with tempfile.TemporaryDirectory() as folder:
            trial = subprocess.run(
                command,
                cwd=folder,
                env=env,
                capture_output=True,
                errors="replace",
                timeout=TIMEOUT_SECONDS,
                check=False,
            )
    except subprocess.TimeoutExpired:
        return [f"its trial crawl did not end in {TIMEOUT_SECONDS} s"]
    if trial.returncode:
        return trial.stderr.strip().splitlines()[-1:] or ["its trial crawl was killed"]
    return list(json.loads(trial.stdout.splitlines()[-1]))
