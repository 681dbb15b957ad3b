"""Recording how the crawls that `start` began have ended, and finding the runs to alert on."""

from dataclasses import replace

from fleet.crawls.snapshot import Snapshot
from fleet.runs.crawl import RunCrawl
from fleet.runs.started import settle
from fleet.supervisor.state import SupervisorState
from fleet.supervisor.timetable import is_going

# A project's first supervisor does not alert on what people have long seen for themselves.
_FIRST_LOOK_BACK_SECONDS = 60


def with_runs(snapshot: Snapshot, state: SupervisorState) -> SupervisorState:
    started = {}
    for spider, crawl in () if state.is_locked else snapshot.crawls.items():
        if run := settle(crawl, is_deserted=not (crawl.workers or is_going(crawl, state))):
            started[spider] = run
    after = state.memory.runs_through or snapshot.now - _FIRST_LOOK_BACK_SECONDS
    ended, through = snapshot.fleet.store.runs.ended_after(after)
    memory = replace(state.memory, runs_through=through)
    return replace(state, memory=memory, started=started, ended=ended, running=_watched(snapshot))


def _watched(snapshot: Snapshot) -> list[RunCrawl]:
    fleet = snapshot.fleet
    spiders = {name for name, spider in fleet.inventory.spiders.items() if spider.expect.filled}
    return [
        RunCrawl.of(snapshot, run)
        for run in (fleet.store.runs.open() if spiders else ())
        if (run.kind, run.outcome) == ("run", "running") and run.spider in spiders
    ]
