"""Real database servers on free loopback ports. scripts/install-databases installs them."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

import psutil
import pymongo
import pytest
import sqlalchemy as sa

from fleet.local.servers import free_port
from tests.support.waiting import wait_for

PASSWORD = "s3cr@t/pw"
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
_PLACES = [
    os.environ["PATH"],
    "/usr/sbin",
    _CACHE / "fleet-tests/mongodb/bin",
    _CACHE / "fleet-tests/s3/bin",
    *Path("/usr/lib/postgresql").glob("*/bin"),
]


def program(name, installer="scripts/install-databases"):
    if found := shutil.which(name, path=os.pathsep.join(map(str, _PLACES))):
        return found
    give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    return give_up(f"{name} is not installed: run {installer}")


class Database:
    """`url` is as a user would type it."""

    # PostgreSQL and MariaDB refuse to run as root.
    user = "nobody" if os.geteuid() == 0 else None

    def __init__(self, folder):
        self.folder, self.port, self._process = folder, free_port(), None
        if self.user:
            shutil.chown(folder, self.user)

    def start(self):
        with (self.folder / "log").open("ab") as log:
            self._process = subprocess.Popen(
                self.command, cwd=self.folder, user=self.user, stdout=log, stderr=log
            )
        wait_for(self._is_ready, timeout=90)

    def crash(self):
        if self._process and self._process.poll() is None:
            self._process.send_signal(signal.SIGSTOP)  # So that it spawns nothing more.
            for process in [*psutil.Process(self._process.pid).children(), self._process]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self._process.wait()

    def rows(self, table):
        """Without empty cells, in the order written. None if there is no such table."""
        with self.connect() as connection:
            if not sa.inspect(connection).has_table(table):
                return None
            rows = connection.execute(sa.text(f"SELECT * FROM {table} ORDER BY 1")).mappings()
            hidden = ("_row", "_key")
            return [{k: v for k, v in r.items() if v is not None and k not in hidden} for r in rows]

    def connect(self):
        return sa.create_engine(self.own_url, poolclass=sa.NullPool).begin()

    def _ping(self):
        self.rows("nothing")

    def _is_ready(self):
        assert self._process.poll() is None, (self.folder / "log").read_text()
        with suppress(sa.exc.OperationalError, pymongo.errors.PyMongoError):
            self._ping()
            return True
        return False

    def _prepare(self, *command):
        subprocess.run(command, cwd=self.folder, user=self.user, check=True, capture_output=True)


class Sqlite(Database):
    def __init__(self, folder):
        super().__init__(folder)
        self.url = self.own_url = f"sqlite:///{folder}/items.db"

    def start(self):
        """There is no server."""


class Postgresql(Database):
    def __init__(self, folder):
        super().__init__(folder)
        (folder / "password").write_text(PASSWORD)
        self._prepare(
            *(program("initdb"), "-D", "data", "-U", "fleet", "-E", "UTF8", "--no-locale"),
            *("--no-sync", "--auth=scram-sha-256", "--pwfile=password"),
        )
        self.command = [program("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", str(self.port)]
        self.command += ["-k", "", "-F", "-c", "dynamic_shared_memory_type=mmap"]
        place = f"127.0.0.1:{self.port}/postgres"
        self.url = f"postgresql://fleet:{PASSWORD}@{place}"
        self.own_url = f"postgresql+psycopg://fleet:{quote(PASSWORD, safe='')}@{place}"


class Mysql(Database):
    def __init__(self, folder):
        super().__init__(folder)
        shared = ["--no-defaults", f"--datadir={folder}/data", "--innodb-log-file-size=16M"]
        self._prepare(program("mariadb-install-db"), *shared, "--skip-test-db")
        (folder / "init.sql").write_text(
            "CREATE DATABASE IF NOT EXISTS shop;\n"
            f"GRANT ALL ON *.* TO fleet@'127.0.0.1' IDENTIFIED BY '{PASSWORD}';\n"
        )
        self.command = [program("mariadbd"), *shared, f"--init-file={folder}/init.sql"]
        self.command += ["--bind-address=127.0.0.1", f"--port={self.port}", "--skip-name-resolve"]
        self.command += [f"--socket={folder}/socket"]
        place = f"127.0.0.1:{self.port}/shop"
        self.url = f"mysql://fleet:{PASSWORD}@{place}"
        self.own_url = f"mysql+pymysql://fleet:{quote(PASSWORD, safe='')}@{place}"


class Mongodb(Database):
    user = None

    def __init__(self, folder):
        super().__init__(folder)
        self.command = [program("mongod"), "--dbpath", ".", "--bind_ip", "127.0.0.1"]
        self.command += ["--port", str(self.port), "--nounixsocket"]
        self.command += ["--setParameter", "enableTestCommands=1"]
        self.url = f"mongodb://127.0.0.1:{self.port}/shop?serverSelectionTimeoutMS=1000"

    def rows(self, table):
        with pymongo.MongoClient(self.url) as client:
            return list(client.shop[table].find({}, {"_id": False}))

    def pause_journal(self):
        with pymongo.MongoClient(self.url) as client:
            point = "pauseJournalFlusherBeforeFlush"
            client.admin.command("configureFailPoint", point, mode="alwaysOn")


@contextmanager
def running(kind):
    # Not under pytest's folder, which only its owner may enter.
    with tempfile.TemporaryDirectory(prefix="fleet-database-") as folder:
        database = kind(Path(folder))
        try:
            database.start()
            yield database
        finally:
            database.crash()
