"""The runs as of one snapshot. Of the thousands that may be kept, only those in view are read."""

from collections.abc import Collection
from dataclasses import dataclass

from fleet.control.loop import up_to_date
from fleet.jobs.snapshot import Snapshot
from fleet.store.project.runs import Run

# How far back a spider's runs are searched for those with certain arguments.
SEARCHED_RUNS = 1000

Arguments = dict[str, str]
# Each run's arguments, by spider and id. It outlives snapshots, so a search reads only new runs.
KnownArguments = dict[str, dict[str, Arguments]]


@dataclass(frozen=True)
class RunHistory:
    """`live` are the runs whose records can be behind, brought up to date. The oldest is first."""

    snapshot: Snapshot
    live: dict[str, Run]
    known: KnownArguments

    @classmethod
    def of(cls, snapshot: Snapshot, known: KnownArguments) -> "RunHistory":
        stored = snapshot.fleet.store.runs
        started = filter(None, map(stored.of_crawl, snapshot.infos))
        runs = {run.id: run for run in (*stored.open(), *started)}
        return cls(snapshot, {run.id: run for run in up_to_date(snapshot, runs.values())}, known)

    def going(self, spider: str) -> list[Run]:
        return [run for run in self.live.values() if run.spider == spider and run.is_going]

    def ended_ids(self, spider: str, limit: int) -> list[str]:
        """The latest first."""
        going = {run.id for run in self.going(spider)}
        ids = self.snapshot.fleet.store.runs.ids(spider, limit + len(going), self.snapshot.now)
        return [run_id for run_id in ids if run_id not in going][:limit]

    def get(self, ids: Collection[str]) -> list[Run]:
        stored = self.snapshot.fleet.store.runs.get(each for each in ids if each not in self.live)
        return [run for each in ids if (run := self.live.get(each) or stored.get(each))]

    def find(self, run_id: str) -> Run | None:
        runs = self.snapshot.fleet.store.runs
        return next(filter(runs.is_kept, self.get([run_id.lower()])), None)

    def arguments(self, spider: str) -> dict[str, Arguments]:
        """Of the spider's ended runs, by id. The latest first."""
        ids, known = self.ended_ids(spider, SEARCHED_RUNS), self.known.get(spider, {})
        # A crawl can be resumed with other arguments.
        unsure = [each for each in ids if each not in known or each in self.live]
        found = known | {run.id: run.args for run in self.get(unsure)}
        self.known[spider] = {each: found[each] for each in ids if each in found}
        return self.known[spider]
