"""The supervisor's care of runs, which needs quicker rounds than its care of the hosts."""

from concurrent.futures import Future
from threading import Event

from redis import RedisError

from fleet.context import SHORT_LOCK_WAIT_SECONDS, Context
from fleet.control.loop import Rounds
from fleet.fanout import in_background
from fleet.listener import Reminders
from fleet.runs.losses import refreshed
from fleet.runs.record import prune
from fleet.runs.writer import WriterPool
from fleet.store.client.connection import is_outage
from fleet.store.project.runs import Run

_BUSY_SECONDS, _IDLE_SECONDS = 0.5, 1


class RunKeeper:
    def __init__(self, fleet: Context) -> None:
        self._fleet = fleet
        self._rounds, self._writers = Rounds(fleet), WriterPool(fleet)
        self._open: set[str] = set()
        self._seen: list[Run] = []
        self._reminders = Reminders(fleet.listener)
        self._ending = Event()
        self._loop: Future[None] | None = None

    def once(self) -> None:
        """Only runs that have ended get their output written, as nobody stays for the rest."""
        self._open = {run.id for run in self._fleet.store.runs.open()}
        self._rounds.take(SHORT_LOCK_WAIT_SECONDS)
        self._writers.attend_to(run for run in self._fleet.store.runs.open() if not run.is_going)
        self._writers.await_writers(None)
        self._prune()

    def keep_going(self) -> None:
        """Raises what ended the loop, if anything has."""
        self._loop = self._loop or in_background(self._go_on)
        if self._loop.done():
            self._loop.result()

    def end(self) -> None:
        self._ending.set()
        self._writers.close()

    def _go_on(self) -> None:
        while not self._ending.is_set():
            try:
                self._round()
            except RedisError as error:
                if not is_outage(error):  # The supervisor's own round reports those.
                    self._reminders.warn(str(self._fleet.explain(error)))
            self._ending.wait(_BUSY_SECONDS if self._open else _IDLE_SECONDS)

    def _round(self) -> None:
        runs = self._fleet.store.runs.open()
        ids = {run.id for run in runs}
        refreshed(self._fleet, [run for run in self._seen if run.id not in ids])
        self._seen, self._open = runs, self._open | ids
        if any(run.is_going and run.kind == "run" for run in runs):
            self._rounds.take()
        self._writers.attend_to(runs)
        self._prune()

    def _prune(self) -> None:
        before, self._open = self._open, {run.id for run in self._fleet.store.runs.open()}
        if before - self._open and (release := self._fleet.store.releases.current()):
            # Any spider's runs may have been spared until the last of their command had ended.
            for finding in prune(self._fleet, release.spiders):
                self._reminders.warn(str(finding))
