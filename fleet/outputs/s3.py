"""An object in S3 as a destination. It is made as a `File` in a temporary folder, then uploaded."""

import re
import secrets
from collections.abc import Iterator, Mapping
from concurrent.futures import wait
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

from fleet.errors import FleetError, UsageError
from fleet.fanout import Pool
from fleet.inventory import Inventory
from fleet.outputs import disk
from fleet.outputs.batch import Batch
from fleet.outputs.bucket import (
    CLIENT,
    LONGEST_KEY,
    Bucket,
    Service,
    Version,
    bucket_of,
    is_fit_key,
)
from fleet.outputs.destination import Destination, Options, RemoteFolder, Sink, Warn, aside_suffix
from fleet.outputs.extras import missing
from fleet.outputs.file import File, refusal_to_destroy
from fleet.outputs.staging import Staging, StagingSink
from fleet.store.project.run_records import Runs
from fleet.store.project.runs import Output, Run
from fleet.store.project.spiders import FeedOptions

_URL = re.compile(r"s3://([\w.-]+)/(.*[^/])", re.IGNORECASE | re.ASCII | re.DOTALL)
_ROOM_FOR_STAGING = 100
_FILES_AT_ONCE = 8


def is_s3(to: str) -> bool:
    return to.lower().startswith("s3://")


def s3_url(named: str) -> str:
    """Its key is plain text, in which % and ? mean nothing. A bad one may hold keys."""
    if re.match(r"s3://[^/]*[:@]", named, re.IGNORECASE):
        raise UsageError(
            "-o has keys or a port in its s3:// URL, where only a bucket may be.",
            "Set AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL, in the environment "
            "or in .env beside the inventory.",
        )
    longest = LONGEST_KEY - _ROOM_FOR_STAGING
    if not ((url := _URL.fullmatch(named)) and is_fit_key(url[2], longest)):
        raise UsageError(
            "-o is not a URL like s3://bucket/folder/items.jsonl.",
            f"Give a key of at most {longest} bytes, with no part that is empty or only dots.",
        )
    return f"s3://{url[1]}/{url[2]}"


def service_of(url: str, inventory: Inventory) -> str:
    return Service.of(_bucket_in(url), inventory).name


class S3Object(Destination):
    """A run's rows are staged in the bucket, so any machine with its keys can finish it.

    The output's `stamp` is uploaded with the object, and so tells whether that has been done.
    All else that a run puts there has a name that begins with _, which Athena and Spark skip.
    """

    is_staged = True
    gather_seconds = 60  # Each batch is an object.
    sealed_step = "staged"  # An earlier fleet would close one that is "drained", unpublished.

    def __init__(self, output: Output, run_id: str, inventory: Inventory | None) -> None:
        super().__init__(output, run_id)
        self._inventory = inventory
        self.key = _key_of(output.to)
        folder, slash, self._name = self.key.rpartition("/")
        self._folder = folder + slash

    @cached_property
    def bucket(self) -> Bucket:
        assert self._inventory, "A destination that is to be reached needs the inventory."
        _require_client()
        return bucket_of(_bucket_in(self.output.to), self._inventory)

    def sink(self, options: Options) -> Sink:
        self._file_in(Path()).sink(replace(options, drain=False, follow=False))  # It may refuse.
        _require_client()
        if self.run_id:
            return StagingSink(self._staging, self.output.to, options)
        if options.drain or options.follow:
            raise UsageError(
                "--drain and --follow add items as they come, and an object in S3 is written once.",
                "Give them a file or a database, or copy to S3 without them. The -o of `fleet run` "
                "or a schedule does move items from Redis to S3 as they come.",
            )
        return _CopySink(self, options)

    @property
    def suffix(self) -> str:
        return self._file_in(Path()).suffix

    @property
    def folder(self) -> RemoteFolder:
        return _Folder(self._staging, self.bucket, self._folder)

    def check(self, run: Run, runs: Runs) -> None:
        self.refuse_namesake()
        self.bucket.try_out(self._folder)
        old = self.bucket.version(self.key)
        self._refuse_to_destroy(old, run, runs)
        if old and self.output.append:
            with self._workspace() as folder:
                self.bucket.download(self.key, old, (file := self._file_in(folder)).path)
                file.check(run, runs)

    def refuse_namesake(self) -> None:
        """Once a run's marker is gone, only its object shows that two addresses are one service."""
        output, here = self.output, self.bucket.service.name
        if output.service in (None, here):
            return
        written = self.bucket.version(_key_of(output.written)) if output.written else None
        if not (written and written.stamp == output.stamp):
            raise UsageError(
                f"{output.to} is at {output.service}, and this machine would write to {here}.",
                "Give this machine the endpoint and keys that the run began with.",
            )

    def reserve(self) -> None:
        self._staging.create()

    def discard(self) -> None:
        self._staging.clear()

    def sealed(
        self, run: Run, sink: str | None, *, store_empty: bool = True, is_superseded: bool = False
    ) -> Output:
        output, name = self.output, self._name
        if suffix := aside_suffix(run, is_superseded=is_superseded):
            name = f"_{name}{suffix}"
        is_written = run.items or (run.ended_well and store_empty)
        return replace(
            output,
            written=output.to.removesuffix(self._name) + name if is_written else None,
            # The + keeps later runs from replacing rows that were added up. The count of batches
            # shows if any is deleted.
            stamp=f"{'+' * output.append}{secrets.token_hex(8)}-{len(self._staging.batches())}",
        )

    def publish(self, run: Run, runs: Runs, feed: FeedOptions, warn: Warn) -> None:
        output = self.output
        if not (output.written and output.stamp):
            return
        key, has_own_name = _key_of(output.written), output.written == output.to
        old = self.bucket.version(key)
        if not (old and old.stamp == output.stamp):
            if has_own_name:
                self._refuse_to_destroy(old, run, runs)  # Again, as the run may have taken hours.
            with self._workspace() as folder:
                kept = old if has_own_name and output.append else None
                self._upload(self._assemble(folder, kept, feed, warn), key, old)
        new = self.bucket.version(key) if has_own_name and output.is_replaceable else None
        if new and new.stamp == output.stamp:
            runs.note_written(output.to, new.etag, alone=True)

    def release(self) -> None:
        self._staging.remove()

    def reopen(self) -> bool:
        output = self.output
        if not output.written:
            return super().reopen()
        key, has_own_name = _key_of(output.written), output.written == output.to
        written = self.bucket.version(key)
        if output.append and has_own_name:  # Appended rows stay there.
            return written is not None and super().reopen()
        if not (written and written.stamp == output.stamp):  # Unless it has been moved back.
            moved = self.bucket.version(self._staging.earlier)
            return moved is not None and moved.stamp == output.stamp
        with self._workspace() as folder:  # S3 itself copies no more than 5 GB.
            self.bucket.download(key, written, folder / "earlier")
            self.reserve()
            self.bucket.upload(folder / "earlier", self._staging.earlier, output.stamp)
        if not has_own_name:
            self.bucket.delete([key])
        return True

    @contextmanager
    def copying(self, options: Options) -> Iterator[Sink]:
        """The object is replaced once the sink has all the items."""
        self.bucket.try_out(self._folder)
        old = self.bucket.version(self.key)
        if old and old.size and not (options.overwrite or options.append):
            options.consent(f"{self.output.to} exists, and would be replaced.", "--overwrite")
        with self._workspace() as folder:
            file = self._file_in(folder)
            if old and options.append:
                self.bucket.download(self.key, old, file.path)
            with (sink := file.sink(options)).opened():
                yield sink
            self._upload(file, self.key, old)

    @property
    def _staging(self) -> Staging:
        """A fleet that can't append drops that from the record. The rows must then not be found."""
        role = "add" if self.output.append else "run"
        folder = f"{self._folder}_{self._name}.fleet-{role}-{self.run_id}/"
        run_id = self.run_id.partition("-")[0]  # That of a run's changes has a suffix.
        return Staging(self.bucket, folder, run_id, self.output.attempt)

    def _refuse_to_destroy(self, old: Version | None, run: Run, runs: Runs) -> None:
        output = self.output
        if output.overwrite or output.append or not (old and old.size):
            return
        # Runs note an appended object's stamp with its +, so that one is never found.
        marks = {old.etag, (old.stamp or "").lstrip("+")}
        if not runs.has_written(output.to, marks, run.spider):
            raise refusal_to_destroy(output.to, run)

    def _assemble(self, folder: Path, old: Version | None, feed: FeedOptions, warn: Warn) -> File:
        """A file with the `old` object's rows, then those that were taken back, then the new."""
        output, bucket, staging = self.output, self.bucket, self._staging
        file, rows = self._file_in(folder), self.row_format
        batches = staging.batches(at_least=int((output.stamp or "").rpartition("-")[2]))
        options = Options("", "", lambda *_: None, tuple(rows.fields), rows.key_under(feed))
        feed = rows.applied(feed)
        options = replace(options, append=True, feed=feed, types=feed.named_types, warn=warn)
        if old:
            bucket.download(self.key, old, file.path)
        earlier = self._file_in(folder, "earlier") if old else file
        if taken_back := bucket.version(staging.earlier):
            bucket.download(staging.earlier, taken_back, earlier.path)
            if not (old or batches):
                return file
        with (sink := file.sink(options)).opened():
            if old and taken_back:
                sink.add_file(earlier.path)
            for staged in batches:
                sink.write(staging.read(staged))
        return file

    def _upload(self, file: File, key: str, old: Version | None) -> None:
        if self.bucket.version(key) != old:
            raise FleetError(
                f"Something else is writing to {self.output.to}.", "No item was lost. Try again."
            )
        self.bucket.upload(file.path, key, self.output.stamp)

    def _file_in(self, folder: Path, name: str = "object") -> File:
        return File(replace(self.output, to=str(folder / name)), named=self.output.to)

    @contextmanager
    def _workspace(self) -> Iterator[Path]:
        with disk.explaining(Path(gettempdir())), TemporaryDirectory(prefix="fleet-") as folder:
            try:
                yield Path(folder)
            except FleetError as error:  # What is wrong with the copy is wrong with the object.
                copy = str(self._file_in(Path(folder)).path)
                if copy not in error.cause or error.cause.startswith("Cannot write"):
                    raise
                cause = error.cause.replace(copy, self.output.to)
                raise type(error)(cause, error.next_step) from None


class _CopySink(Sink):
    def __init__(self, to: S3Object, options: Options) -> None:
        self._to, self._options = to, options
        self.name = self.id = to.output.to

    @contextmanager
    def opened(self) -> Iterator[None]:
        with self._to.copying(self._options) as self._file:
            yield

    def drops_repeats(self) -> bool:
        return self._file.drops_repeats()

    def write(self, batch: Batch) -> int:
        return self._file.write(batch)


class _Folder(RemoteFolder):
    def __init__(self, staging: Staging, bucket: Bucket, prefix: str) -> None:
        self._staging, self._bucket, self._prefix = staging, bucket, prefix
        self._is_confirmed = False

    def __str__(self) -> str:
        return f"s3://{self._bucket.name}/{self._prefix}".removesuffix("/")

    def takes(self, name: str) -> bool:
        return is_fit_key(self._prefix + name)

    def upload(self, files: Mapping[str, Path]) -> None:
        self._is_confirmed = self._is_confirmed or bool(self._staging.names())
        with closing(Pool(_FILES_AT_ONCE)) as pool:
            uploads = [
                pool.submit(self._bucket.upload, file, self._prefix + name)
                for name, file in files.items()
            ]
        for upload in wait(uploads).done:
            upload.result()


def _require_client() -> None:
    try:
        import_module("obstore")
    except ImportError as error:
        raise missing("S3", [CLIENT], error) from None


def _bucket_in(url: str) -> str:
    return url.split("/")[2]


def _key_of(url: str) -> str:
    return url.split("/", 3)[3]
