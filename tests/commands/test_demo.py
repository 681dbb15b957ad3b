import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from fleet.local.site import page_paths

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_demo_runs_from_a_wheel_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path / "dist"]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next((tmp_path / "dist").iterdir())) as wheel:
        wheel.extractall(tmp_path / "installed")
    shutil.rmtree(tmp_path / "dist")
    (tmp_path / "temp").mkdir()

    places = {"PYTHONPATH": str(tmp_path / "installed"), "TMPDIR": str(tmp_path / "temp")}
    command = [sys.executable, "-m", "fleet", "demo", "--json"]
    demo = subprocess.run(command, cwd=tmp_path, env=os.environ | places, capture_output=True)
    assert demo.returncode == 0, demo.stderr.decode()
    fbs = next(spider for spider in json.loads(demo.stdout)["spiders"] if spider["name"] == "fbs")
    assert (fbs["workers"], fbs["items"]) == (3, len(page_paths()))
    assert not list((tmp_path / "temp").iterdir())
