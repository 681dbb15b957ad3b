"""What workers write follows the project from release to release."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from fleet.worker.startup import working_dir

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs flock and links")

JOB = """
import sys
from pathlib import Path
from fleet.worker.startup.working_dir import prepare
print(prepare(Path(sys.argv[1])), flush=True)
sys.stdin.read()
"""


class Host:
    def __init__(self, folder):
        self._eggs, self._jobs = folder / "eggs" / "shop", []

    def start(self, release, files=None):
        """Leaves a job of that release running, and gives its folder."""
        unpacked = self._unpacked(release)
        for name, text in {"shop/settings.py": "", **(files or {})}.items():
            (unpacked / name).parent.mkdir(parents=True, exist_ok=True)
            (unpacked / name).write_text(text)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._jobs.append(subprocess.Popen([sys.executable, "-c", JOB, unpacked], **pipes))
        return unpacked.parent / self._jobs[-1].stdout.readline().strip()

    def stop(self):
        while self._jobs:
            self._jobs.pop().communicate(timeout=30)

    def prune(self, release):
        shutil.rmtree(self._unpacked(release))

    def _unpacked(self, release):
        return self._eggs / f"170000000{release}-0123456789-abcdef.fleet-unpacked"


@pytest.fixture
def host(tmp_path):
    host = Host(tmp_path)
    yield host
    host.stop()


def contents(folder):
    files = (file for file in folder.rglob("[!.]*") if file.is_file() and file.suffix != ".py")
    return {file.relative_to(folder).as_posix(): file.read_text() for file in files}


def test_written_files_move_to_the_next_release_and_back(host):
    first = host.start(1, {"seen.txt": "", "words.txt": "old", "dropped/a.txt": ""})
    (first / "files/full").mkdir(parents=True)
    written = {"files/full/1.jpg": "1", "shop/beside": "2", "dropped/b": "3", "seen.txt": "4"}
    for name, text in (written | {"words.txt": "the worker's"}).items():
        (first / name).write_text(text)
    host.stop()
    second = host.start(2, {"seen.txt": "", "words.txt": "new"})
    assert contents(second) == written | {"words.txt": "new"}
    host.stop()

    host.prune(2)
    assert contents(host.start(1)) == written | {"words.txt": "the worker's", "dropped/a.txt": ""}
    assert not second.exists()


def test_releases_that_run_at_once_share_a_database(host):
    first = host.start(1)
    with closing(sqlite3.connect(first / "shop.db", isolation_level=None)) as old:
        old.executescript("PRAGMA journal_mode = wal; CREATE TABLE t (n); INSERT INTO t VALUES (1)")
        second = host.start(2)
        with closing(sqlite3.connect(second / "shop.db", isolation_level=None)) as new:
            new.execute("INSERT INTO t VALUES (2)")
        old.execute("INSERT INTO t VALUES (3)")
    (first / "at-close.json").write_text("{}")
    host.stop()

    host.prune(1)
    host.start(2)
    assert (first.exists(), (second / "at-close.json").exists()) == (False, True)
    with closing(sqlite3.connect(second / "shop.db")) as database:
        assert database.execute("SELECT sum(n) FROM t").fetchone() == (6,)


def test_of_two_files_with_one_name_neither_is_lost_or_mixed(host):
    first, second = host.start(1), host.start(2)
    for file in (first / "shop.db", first / "shop.db-wal", second / "shop.db"):
        file.write_text(file.parent.name)
    host.stop()
    host.prune(1)
    assert contents(host.start(2)) == {"shop.db": second.name}
    assert contents(first) == {"shop.db": first.name, "shop.db-wal": first.name}


def test_an_unpacked_egg_stays_while_it_has_its_egg_or_a_job(tmp_path):
    folders = [tmp_path / f"{name}.fleet-unpacked" for name in ("kept", "used", "abandoned")]
    for folder in folders:
        folder.mkdir()
    (tmp_path / "kept.egg").touch()
    assert working_dir.lock_unpacked(folders[1], exclusive=False)
    working_dir.remove_abandoned(folders)
    assert [folder.exists() for folder in folders] == [True, True, False]
