"""The --key values already written to a file or pipe. There may be millions, so they go to disk."""

import sqlite3

from fleet.errors import FleetError
from fleet.outputs.records import Batch, Record, key_digest


class SeenKeys:
    def __init__(self, key: str | None) -> None:
        self._key = key
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.execute("CREATE TABLE seen (digest BLOB PRIMARY KEY) WITHOUT ROWID")

    def add(self, record: Record) -> bool:
        """False if an earlier record had the same key."""
        digest = key_digest(record, self._key)
        if digest is None:
            return True
        try:
            row = [bytes.fromhex(digest[:32])]
            return self._database.execute("INSERT OR IGNORE INTO seen VALUES (?)", row).rowcount > 0
        except sqlite3.Error as error:
            raise FleetError(
                f"Cannot keep track of the --key values: {error}.",
                "Make room in the temporary folder.",
            ) from None

    def keep_new(self, batch: Batch) -> Batch:
        if self._key is None:
            return batch
        return batch.only([self.add(record) for record in batch.records])

    def close(self) -> None:
        self._database.close()
