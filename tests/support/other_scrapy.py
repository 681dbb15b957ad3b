"""Copies of Scrapy with its private parts changed, as a later release might change them."""

import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

RENAMED = {"core/scraper.py": [(r"_process_spidermw_output", "_route_output")]}
# The downloader calls its handlers by another name.
OTHER_SENDING = {
    "core/downloader/handlers/__init__.py": [
        (r"\Z", "_names = vars(DownloadHandlers)\n"),
        (r"\Z", "_send = _names.get('download_request_async') or _names['download_request']\n"),
        (r"\Z", "DownloadHandlers.send = _send\n"),
    ],
    "core/downloader/__init__.py": [(r"handlers\.download_request\w*", "handlers.send")],
}
OTHER_JARS = {"downloadermiddlewares/cookies.py": [(r"self\.jars\b", "self._sessions")]}
OTHER_QUEUES = {"core/downloader/__init__.py": [(r"\bqueue\b", "pending")]}
OTHER_SIGNALS = {
    "signalmanager.py": [(r"from pydispatch", "from scrapy._events")],
    "utils/signal.py": [
        (r"from pydispatch", "from scrapy._events"),
        (r"    getAllReceivers,\n", "    getAllReceivers as all_of,\n"),
        (r"import robustApply", "import robustApply as call"),
        (r"getAllReceivers\(", "all_of("),
        (r"robustApply([(,])", r"call\1"),
    ],
}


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


def without_pydispatcher(folder, changes, python=sys.executable):
    """The same, but Scrapy has signals of its own, and PyDispatcher can't be imported."""
    changed_scrapy(folder, changes | OTHER_SIGNALS, python)
    own = folder / "scrapy" / "_events"
    shutil.copytree(_scrapy_folder(python).with_name("pydispatch"), own)
    for file in own.glob("*.py"):
        file.write_text(file.read_text().replace("from pydispatch", "from scrapy._events"))
    (folder / "pydispatch.py").write_text("raise ModuleNotFoundError('No module pydispatch')")
    return folder
