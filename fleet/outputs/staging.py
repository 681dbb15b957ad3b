"""A run's rows in S3 until they are published: a folder with an object for each batch."""

import gzip
import re
from collections.abc import Iterator
from contextlib import contextmanager

from fleet.errors import FleetError
from fleet.outputs.batch import Batch, Entries
from fleet.outputs.bucket import Bucket
from fleet.outputs.destination import Options, Sink
from fleet.outputs.rows import lines_of
from fleet.store.crawl.items import batch_prefix

_MARKER, _EARLIER = "_begun", "_earlier"
_BATCH = re.compile(r"_(?P<number>\d{8})-(?P<attempt>\d+)-(?P<id>.+)")
_GZIP_LEVEL = 1


class Staging:
    """An empty marker shows that this is the bucket that the run began in, and not its namesake.

    `earlier` is the key for rows that were published and then taken back.
    """

    def __init__(self, bucket: Bucket, folder: str, run_id: str, attempt: int) -> None:
        self._bucket, self._folder, self._run_id, self._attempt = bucket, folder, run_id, attempt
        self.name = f"s3://{bucket.name}/{folder}"
        self.earlier = folder + _EARLIER

    def create(self) -> None:
        self._bucket.put(self._folder + _MARKER, b"")

    def names(self) -> list[str]:
        if _MARKER not in (names := self._bucket.names_in(self._folder)):
            raise FleetError(
                f"{self.name} is not at {self._bucket.service.name}, so the run began at another "
                "service, or its rows were deleted.",
                f"Give this machine the endpoint and keys that the run began with. `fleet reset "
                f"--run {self._run_id}` discards the run.",
            )
        return names

    def batches(self, at_least: int = 0) -> list[re.Match[str]]:
        """In order. An upload that timed out may arrive after its attempt was discarded."""
        found = filter(None, map(_BATCH.fullmatch, self.names()))
        own = [each for each in found if int(each["attempt"]) >= self._attempt]
        numbers = {int(each["number"]) for each in own}
        if len(own) < at_least or numbers != set(range(len(numbers))):
            raise FleetError(
                f"Something has deleted rows from {self.name}.",
                f"Discard the run with `fleet reset --run {self._run_id}`, and run it again.",
            )
        return own

    def add(self, number: int, batch: Batch) -> None:
        data = gzip.compress(lines_of(batch), _GZIP_LEVEL)
        self._bucket.put(f"{self._folder}_{number:08}-{self._attempt}-{batch.id}", data)

    def read(self, batch: re.Match[str]) -> Batch:
        data = gzip.decompress(self._bucket.get(self._folder + batch[0]))
        return Entries(batch["id"], data.split(b"\n")[:-1])

    def clear(self) -> None:
        self._delete([name for name in self.names() if name != _MARKER])

    def remove(self) -> None:
        """The marker goes first, so that nobody takes what is left for all the rows."""
        names = self._bucket.names_in(self._folder)
        self._delete([name for name in names if name == _MARKER])
        self._delete([name for name in names if name != _MARKER])

    def _delete(self, names: list[str]) -> None:
        self._bucket.delete([self._folder + name for name in names])


class StagingSink(Sink):
    """It keeps every row. Repeats of a key are dropped when the object is made."""

    def __init__(self, staging: Staging, name: str, options: Options) -> None:
        self._staging, self._options = staging, options
        self.name, self.id = name, staging.name

    @contextmanager
    def opened(self) -> Iterator[None]:
        batches, own = self._staging.batches(), batch_prefix(self._options.source)
        self._next = int(batches[-1]["number"]) + 1 if batches else 0
        self.latest_batch = next((b["id"] for b in batches[::-1] if b["id"].startswith(own)), None)
        self._last = self.latest_batch
        yield

    def drops_repeats(self) -> bool:
        return bool(self._options.key)

    def write(self, batch: Batch) -> int:
        if batch.id != self._last:
            self._staging.add(self._next, batch)
            self._next, self._last = self._next + 1, batch.id
        return 0
