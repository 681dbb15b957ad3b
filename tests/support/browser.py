import os
import shutil

import pytest


def chromium():
    """Its path. Without it, the test is skipped, or fails in CI."""
    names = ("chromium", "chromium-browser", "google-chrome")
    if program := next(filter(None, map(shutil.which, names)), None):
        return program
    give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    return give_up("A browser test needs Chromium on PATH: run scripts/install-chromium.")
