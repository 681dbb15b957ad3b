"""Gives each job an empty JOBDIR of its own, inside the one that the project or Scrapyd names.

What another job left there would make this one skip pages. Switching JOBDIR off would not do: a
project may need `spider.state`, or a queue that is too large for memory.
"""

import atexit
import os
import shutil
import tempfile
from pathlib import Path
from typing import ClassVar

from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured
from scrapy.settings import BaseSettings

from .working_dir import lock


class JobDir:
    """An extension, to be built before any that reads JOBDIR: the settings are final by then."""

    priority: ClassVar[int]

    @classmethod
    def install(cls, settings: BaseSettings, priority: int) -> None:
        cls.priority = priority
        settings["EXTENSIONS_BASE"].set(f"{__name__}.JobDir", -10_001, priority)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> None:
        if named := crawler.settings.get("JOBDIR"):
            crawler.settings.set("JOBDIR", _new_folder(Path(named, "fleet-jobs")), cls.priority)
        raise NotConfigured


def _new_folder(parent: Path) -> str:
    """It goes when this process ends, or after kill -9, when a later job finds no other running."""
    parent.mkdir(parents=True, exist_ok=True)
    in_use = os.open(parent / ".in-use", os.O_RDWR | os.O_CREAT)  # Never closed.
    if lock(in_use, exclusive=True):
        for abandoned in parent.glob("job-*"):
            shutil.rmtree(abandoned, ignore_errors=True)
    lock(in_use, exclusive=False, wait=True)
    folder = tempfile.mkdtemp(prefix="job-", dir=parent.absolute())
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
