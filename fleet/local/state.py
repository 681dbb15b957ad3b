"""The `.fleet` folder: the servers' data and passwords, and which processes `up` started."""

import json
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from filelock import FileLock

from fleet.errors import FleetError
from fleet.inventory.local_passwords import RECORDS_NAME
from fleet.local.process import Server
from fleet.local.servers import write_private


@dataclass(frozen=True)
class Record:
    server: Server
    url: str
    fingerprint: str
    username: str | None = None
    password_file: str | None = None


class State:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._file = folder / RECORDS_NAME
        self.records = self._read()

    def remember(self, key: str, record: Record) -> None:
        self.records[key] = record
        self._write()

    def forget(self, key: str) -> None:
        del self.records[key]
        self._write()

    def password_in(self, name: str) -> str:
        """Made once, as another password would need another deploy."""
        file = self.folder / name
        if not (file.exists() and (password := file.read_text(encoding="utf-8").strip())):
            write_private(file, [password := secrets.token_hex(24)])
        return password

    def _read(self) -> dict[str, Record]:
        if not self._file.exists():
            return {}
        try:
            return {
                key: Record(
                    Server(**entry["server"] | {"log": Path(entry["server"]["log"])}),
                    entry["url"],
                    entry["fingerprint"],
                    entry.get("username"),
                    entry.get("password_file"),
                )
                for key, entry in json.loads(self._file.read_bytes()).items()
            }
        except (ValueError, TypeError, KeyError, AttributeError):
            raise FleetError(
                f"{self._file} is damaged, so the local fleet's processes are unknown.",
                "End any that still run, then delete that file.",
            ) from None

    def _write(self) -> None:
        entries = {key: asdict(record) for key, record in self.records.items()}
        draft = self._file.with_suffix(".tmp")
        draft.write_text(json.dumps(entries, indent=2, default=str), encoding="utf-8")
        draft.replace(self._file)


@contextmanager
def locked_state(folder: Path) -> Iterator[State]:
    """The state, once no other `up` or `down` is at work on it."""
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
        with FileLock(folder / "lock"):
            if not (ignore := folder / ".gitignore").exists():
                ignore.write_text("*\n", encoding="utf-8")
            yield State(folder)
    except OSError as error:
        raise FleetError(
            f"Cannot keep the local fleet's state in {folder}: {error.strerror}.",
            "Check that the folder can be written to.",
        ) from None
