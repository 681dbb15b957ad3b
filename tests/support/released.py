"""A released fleet, unpacked from tests/released and run in processes of its own."""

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

    @property
    def modules(self):
        """The dotted name of each of its modules and packages."""
        files = (file.relative_to(self.package.parent) for file in self.package.rglob("*.py"))
        return sorted(".".join(f.with_suffix("").parts).removesuffix(".__init__") for f in files)

    def python(self, *args):
        """What Python prints, when `import fleet` gives this release."""
        done = subprocess.run(
            [sys.executable, *map(str, args)],
            cwd=self.package.parent,  # With -c or -m, this comes first on the path.
            env={name: value for name, value in os.environ.items() if name != "PYTHONSAFEPATH"},
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def run(self, rig, *args):
        """What one of its commands prints, given the rig's inventory."""
        return self.python("-m", "fleet", "-i", rig.inventory, *args)
