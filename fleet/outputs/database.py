"""A database as a destination. Only a sink imports its driver, which may not be installed."""

from pathlib import Path
from threading import Lock

from fleet.errors import UsageError
from fleet.inventory.spiders import Expect
from fleet.outputs.address import Address
from fleet.outputs.destination import Destination, Options, Sink, expanded
from fleet.outputs.disk import OnDisk
from fleet.store.project.run_records import Runs
from fleet.store.project.runs import Run
from fleet.store.project.spiders import SpiderInfo


class Database(Destination):
    is_shared = True
    turn = Lock()  # Runs may share a table, whose columns are added as they are needed.

    def sink(self, options: Options) -> Sink:
        address = self._address(options.inventory)
        if options.overwrite:
            raise UsageError(
                "--overwrite is for files: fleet never empties a table.",
                "Choose another with --table, or update records with --key.",
            )
        try:
            if address.kind == "mongodb":
                from fleet.outputs.mongo import MongoSink

                return MongoSink(address, options)
            from fleet.outputs.sql import SqlSink

            return SqlSink(address, options)
        except ImportError as error:
            raise address.missing(error) from None

    def holds_back(self, run: Run, expect: Expect, info: SpiderInfo | None) -> bool:
        """Rows can't be taken back, so it takes none that may yet be discarded."""
        if run.ended_well:
            return run.withholds_rows
        is_spread = run.is_going and run.workers > 1 and not run.resumes
        may_begin_again = run.may_fetch_again or (is_spread and (info is None or info.is_watched))
        return bool(run.retries) or expect.can_be_missed or may_begin_again

    def withholds(self, run: Run) -> bool:
        return run.withholds_rows

    def _address(self, inventory: Path | None) -> Address:
        return Address.parse(expanded(self.named, inventory))


class SqliteFile(OnDisk, Database):
    """Its hidden file stays empty. The variables in its name have been expanded already."""

    @property
    def path(self) -> Path:
        return Path(self.output.to.removeprefix("sqlite:///"))

    def check(self, run: Run, runs: Runs) -> None:
        self._make_folder()

    def _address(self, inventory: Path | None) -> Address:
        return Address.parse(self.named) if "://" in self.named else Address.of_sqlite(self.named)
