"""Scrapy's `data_path()`, which needs a `scrapy.cfg` that a Scrapyd host does not have."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from scrapy.exceptions import NotConfigured
from scrapy.utils import project

from .hooks import MissingHookError, wrap


def default_data_dir(folder: Path) -> None:
    """Use this folder, unless the host's own Scrapy configuration gives one."""

    def project_data_dir(*args: Any, **kwargs: Any) -> str:
        try:
            return str(original(*args, **kwargs))
        except NotConfigured:
            folder.mkdir(mode=0o700, exist_ok=True)  # A cache holds cookies.
            return str(folder)

    with suppress(MissingHookError):  # `start` then names what switched itself off.
        original = wrap(project, "project_data_dir", project_data_dir)
