"""The egg's settings entry, and the only module that is imported from the zipped egg.

It unpacks the egg and puts it first on the path. The egg's code then wins over a package of the
same name on the host, and files can be opened beside `__file__`.
"""

import gc
import json
import shutil
import sys
import tempfile
import zipfile
from contextlib import suppress
from importlib import import_module
from pathlib import Path

_suffix = ".fleet-unpacked"


def _unpack(egg: Path) -> Path:
    folder = egg.with_suffix(_suffix)
    if not folder.is_dir():
        staging = Path(tempfile.mkdtemp(dir=egg.parent))  # Private: the egg holds passwords.
        try:
            with zipfile.ZipFile(egg) as archive:
                archive.extractall(staging)
            for path in staging.rglob("*"):
                path.chmod(0o700 if path.is_dir() else 0o600)
            with suppress(OSError):  # Another job got there first.
                staging.rename(folder)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
    with suppress(OSError):  # Scrapyd saves an egg for all to read, each time that it gets it.
        egg.chmod(0o600)
    return folder


def _use_packages(root: Path, *, is_new: bool) -> None:
    store, named = root.parents[1] / "fleet-packages", root / "_fleet" / "packages.txt"
    if is_new and store.is_dir():  # For what a killed command has left.
        import_module("_fleet.worker.packages").remove_unused(store)
    if named.exists() and not import_module("_fleet.worker.packages").use(store, named.read_text()):
        refuse = import_module("_fleet.worker.startup.job_log").refuse
        refuse("This host lacks the release's packages. Run `fleet deploy` or `fleet rollback`.")


def _enter() -> None:
    gc.disable()  # Imports make no garbage. It is enabled as the engine starts, or else by `boot`.
    egg = Path(__file__).absolute().parent
    is_new = not egg.with_suffix(_suffix).is_dir()
    root = _unpack(egg)
    manifest, deployment = (
        json.loads((root / "_fleet" / name).read_text(encoding="utf-8"))
        for name in ("manifest.json", "deployment.json")
    )
    sys.path.insert(0, str(root))
    working_dir = import_module("_fleet.worker.startup.working_dir")
    working_dir.lock_unpacked(root, exclusive=False)
    if is_new:
        working_dir.remove_abandoned(egg.parent.glob(f"*{_suffix}"))
    del sys.path[0]
    _use_packages(root, is_new=is_new)
    # Beside the eggs, so that it outlives them.
    project, data_dir = root, root.with_name(f"{deployment['project']}.fleet-data")
    if deployment.get("is_trial"):  # All that it writes goes when it is swept away.
        data_dir = root / ".scrapy"
    elif deployment.get("runs_in_project", True):
        project = working_dir.prepare(root)
    folders = [project / path for path in manifest["paths"]]
    sys.path[:0] = map(str, dict.fromkeys([*folders, root]))
    import_module("_fleet.worker.startup.bundled").use_bundled_packages(
        manifest["bundled"], root / "_fleet" / "bundled", position=len(folders)
    )
    import_module("_fleet.worker.compat.engine").default_data_dir(data_dir)
    bootstrap = import_module("_fleet.worker.startup.bootstrap")
    globals().update(bootstrap.boot(manifest, deployment, project))


_enter()
