"""A released fleet, unpacked from tests/released and run in processes of its own."""

import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

ARCHIVES = Path(__file__).parents[1] / "released"


class Released:
    def __init__(self, folder, commit="e2d82c1"):
        self.package = folder / "fleet"
        with tarfile.open(ARCHIVES / f"{commit}.tar.xz") as archive:
            archive.extractall(folder, filter="data")

    def python(self, *args, exit=0):
        """What Python prints, when `import fleet` gives this release."""
        done = subprocess.run(
            [sys.executable, *map(str, args)],
            cwd=self.package.parent,  # With -c or -m, this comes first on the path.
            env={name: value for name, value in os.environ.items() if name != "PYTHONSAFEPATH"},
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == exit, done.stdout + done.stderr
        return done.stdout

    def run(self, rig, *args, exit=0):
        """What one of its commands prints, given the rig's inventory."""
        return self.python("-m", "fleet", "-i", rig.inventory, *args, exit=exit)

    def json(self, rig, *args, exit=0):
        return json.loads(self.run(rig, *args, "--json", exit=exit))
