"""Checked seeds, without repeats, waiting in a temporary file."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from tempfile import SpooledTemporaryFile

from fleet.errors import FleetError

# Redis adds this many in about 2 ms, so workers that share it never wait long.
BATCH_SEEDS = 2000
_IN_MEMORY_BYTES = 1 << 20


@dataclass(frozen=True)
class Batch:
    """Seeds that are added together. The same input gives the same name, so none is added twice."""

    name: str
    count: int
    offset: int
    size: int


class Spool:
    """A seed is one line: a bare URL, a JSON object, or whatever was given if `is_raw`."""

    def __init__(self, *, is_raw: bool) -> None:
        self.is_raw = is_raw
        self.has_objects = False
        self.batches: list[Batch] = []
        self.repeats = 0
        self.invalid = 0
        self._file = SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        # 64-bit keyed hashes: among a million seeds, two match by chance once in 37 million runs.
        self._seen: set[int] = set()
        self._pending: list[str] = []
        self._unnamed: list[Batch] = []
        self._digest = hashlib.sha256()

    @property
    def count(self) -> int:
        return sum(batch.count for batch in self.batches)

    def add(self, seeds: list[str]) -> bool:
        """Returns whether a batch was filled."""
        self._pending += seeds
        filled = len(self._pending) >= BATCH_SEEDS
        while len(self._pending) >= BATCH_SEEDS:
            self._write_batch()
        return filled

    def end_part(self, name: str | None = None) -> None:
        """End one URL or file. Its batches are named by their content, unless a name is given."""
        if self._pending:
            self._write_batch()
        digest = self._digest.hexdigest()[:24]
        self.batches += [
            replace(batch, name=name or f"file:{digest}:{place}")
            for place, batch in enumerate(self._unnamed)
            if batch.count
        ]
        self._unnamed, self._digest = [], hashlib.sha256()

    def end_input(self) -> None:
        self._seen = set()

    def seeds_in(self, batch: Batch) -> list[str]:
        self._file.seek(batch.offset)
        return self._file.read(batch.size).decode().split("\n")

    def __iter__(self) -> Iterator[list[str]]:
        return map(self.seeds_in, self.batches)

    def close(self) -> None:
        with suppress(OSError):  # On a full disk, closing tries the failed write again.
            self._file.close()

    def _write_batch(self) -> None:
        # Repeats are dropped after the hashing, so that a name doesn't depend on other inputs.
        seeds, self._pending = self._pending[:BATCH_SEEDS], self._pending[BATCH_SEEDS:]
        self._digest.update("\n".join(seeds).encode() + b"\n")
        new = [seed for seed in dict.fromkeys(seeds) if hash(seed) not in self._seen]
        self._seen.update(map(hash, new))
        self.repeats += len(seeds) - len(new)
        data = "\n".join(new).encode()
        self.has_objects |= not self.is_raw and (data.startswith(b"{") or b"\n{" in data)
        self._unnamed.append(Batch("", len(new), self._file.tell(), len(data)))
        try:
            self._file.write(data)
            self._file.flush()
        except OSError as error:
            raise FleetError(
                f"Can't keep the seeds in a temporary file: {error.strerror}. Nothing was added.",
                "Free space, or set TMPDIR.",
            ) from None
