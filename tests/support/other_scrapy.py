"""Copies of Scrapy with its private parts changed, as a later release might change them."""

import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

RENAMED = {"core/scraper.py": [(r"_process_spidermw_output", "_route_output")]}


@cache
def _scrapy_folder(python):
    code = "from importlib.util import find_spec; print(find_spec('scrapy').origin)"
    return Path(subprocess.check_output([python, "-c", code], text=True).strip()).parent


def scrapy_version(python):
    return (_scrapy_folder(python) / "VERSION").read_text().strip()


def changed_scrapy(folder, changes, python=sys.executable):
    """Returns a folder for PYTHONPATH. `changes` has (pattern, replacement) pairs by file."""
    shutil.copytree(_scrapy_folder(python), folder / "scrapy")
    for name, pairs in changes.items():
        file = folder / "scrapy" / name
        for pattern, replacement in pairs:
            text, count = re.subn(pattern, replacement, file.read_text())
            assert count, pattern
            file.write_text(text)
    return folder
