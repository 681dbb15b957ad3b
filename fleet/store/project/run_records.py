"""Saving and finding the records of runs."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from typing import Any

from redis import Redis

from ..client import scripts
from ..client.connection import await_replica
from ..lock import Lock
from ..names import Names
from .runs import OF_CHANGES, Output, Run
from .series import KEPT_SECONDS
from .spiders import SpiderInfo

# Whoever waits for a run, or alerts on it, must still be able to read how it ended.
_PRUNED_SECONDS = 600
_SEEDS_PER_CALL = 2000
_ENDED_SECONDS = 86_400


class Runs:
    def __init__(self, client: Redis, names: Names) -> None:
        self._client = client
        self._names = names

    def lock(self, holder: str) -> Lock:
        """Not the project's lock, so that runs go on during a long deploy or restart."""
        return Lock(self._client, self._names.runs_lock, holder)

    def lock_of(self, run_id: str, holder: str) -> Lock:
        """For whoever writes the run's output, or watches a trial."""
        return Lock(self._client, f"{self._names.run(run_id)}:lock", holder)

    def save(self, run: Run) -> Run | None:
        """The run as it is now stored, or None if it has changed since it was read."""
        names, saved = self._names, replace(run, revision=run.revision + 1)
        keys = [names.run(run.id), names.runs, names.runs_of(run.spider)]
        keys += [names.open_runs, names.ended_runs, names.run_series]
        args = [run.id, run.revision, saved.dump(), run.created_at]
        args += [int(run.is_open), int(run.is_going), _ENDED_SECONDS]
        return saved if scripts.run(self._client, "project/save_run", keys, args) else None

    def update(self, run_id: str, change: Callable[[Run], Run]) -> Run | None:
        """Apply a change to the latest record. None if the run is gone."""
        while run := self.find(run_id):
            if (changed := change(run)) == run:
                return run
            if saved := self.save(changed):
                return saved
        return None

    def change(self, run: Run, change: Callable[[Run], Run]) -> Run | None:
        """Like `update`, but one call fewer if `run` is still the latest."""
        return self.save(change(run)) or self.update(run.id, change)

    def update_output(self, run_id: str, change: Callable[[Any], Output]) -> None:
        """By the id of any of a run's `by_output`."""
        name = "changes" if run_id.endswith(OF_CHANGES) else "output"

        def changed(run: Run) -> Run:
            output: Any = (old := getattr(run, name)) and change(old)
            return replace(run, **{name: output})

        self.update(run_id.removesuffix(OF_CHANGES), changed)

    def make_durable(self) -> None:
        await_replica(self._client, self._names.runs)

    def get(self, ids: Iterable[str]) -> dict[str, Run]:
        keys = list(map(self._names.run, ids))
        stored: Any = self._client.mget(keys) if keys else []
        return {run.id: run for run in map(Run.load, filter(None, stored))}

    def find(self, run_id: str) -> Run | None:
        return self.get([run_id]).get(run_id)

    def ids(
        self,
        spider: str | None = None,
        limit: int | None = None,
        until: float = math.inf,
        since: float = 0,
    ) -> list[str]:
        """Of those created between `since` and `until`. The latest first."""
        count = -1 if limit is None else limit
        ids: Any = self._client.zrevrangebyscore(self._index(spider), until, since, 0, count)
        return [run_id.decode() for run_id in ids]

    def latest(self, spider: str | None = None, limit: int | None = None) -> list[Run]:
        return list(self.get(self.ids(spider, limit)).values())

    def series(self, spider: str | None = None) -> dict[str, str]:
        """By id, the latest first: what was noted of each run, or else an empty string."""
        keys = [self._index(spider), self._names.run_series]
        lines = scripts.run(self._client, "project/read_series", keys).decode().split("\n")
        return dict(line.split(" ", 1) for line in lines if line)

    def note_series(self, notes: dict[Any, str]) -> None:
        self._client.hset(self._names.run_series, mapping=notes)

    def is_kept(self, run: Run) -> bool:
        """A pruned run can still be read for a while."""
        return self._client.zscore(self._names.runs, run.id) is not None

    def of_batch(self, command: str, batch: float, spider: str | None = None) -> list[Run]:
        """In the order in which they were asked for. All were created within a second."""
        ids: Any = self._client.zrangebyscore(self._index(spider), batch, batch + 1)
        runs = self.get(run_id.decode() for run_id in ids).values()
        return [run for run in runs if (run.command, run.batch) == (command, batch)]

    def last_batches(self, spiders: Collection[str]) -> dict[str, list[Run]]:
        """Each spider's latest run, or with its siblings, as `of_batch` gives them."""

        def read(calls: Any) -> list[Run]:
            found = (run_id.decode() for ids in calls.execute() for run_id in ids)
            return list(self.get(found).values())

        with self._client.pipeline(transaction=False) as calls:
            for spider in spiders:
                calls.zrevrange(self._index(spider), 0, 0)
            latest = {run.spider: run for run in read(calls)}
            batches = {name: [] if run.siblings else [run] for name, run in latest.items()}
            for run in (run for run in latest.values() if run.siblings):
                calls.zrangebyscore(self._index(run.spider), run.batch, run.batch + 1)
            for run in read(calls):
                if (run.command, run.batch) == (
                    latest[run.spider].command,
                    latest[run.spider].batch,
                ):
                    batches[run.spider].append(run)
        return batches

    def open(self) -> list[Run]:
        """Those that are going or have items to write, oldest first."""
        ids: Any = self._client.zrange(self._names.open_runs, 0, -1)
        return list(self.get(run_id.decode() for run_id in ids).values())

    def going(self) -> list[Run]:
        """Those that are queued or running, oldest first, without the crawls of `start`."""
        return [run for run in self.open() if run.is_going and run.kind == "run"]

    def ended_after(self, moment: float) -> tuple[list[Run], float]:
        """Within the last day. Also returns the moment to ask from next."""
        found: Any = self._client.zrangebyscore(
            self._names.ended_runs, f"({moment!r}", "+inf", withscores=True
        )
        runs = self.get(run_id.decode() for run_id, _ in found)
        return list(runs.values()), found[-1][1] if found else moment

    def has_written(self, path: str, marks: set[str], spider: str) -> bool:
        """Whether a run wrote the file that is known by one of these digests or stamps."""

        def is_noted() -> bool:
            noted: Any = self._client.smembers(self._names.written(path))
            return any(mark.decode() in marks for mark in noted)

        for whose in (spider, None):  # All of its spider's are noted, which spares its other runs.
            if is_noted():
                return True
            for run in self.latest(whose):
                if whose or (run.output and run.output.to == path):
                    self.note_stamp(run)
        return is_noted()

    def note_written(self, path: str, mark: str, *, alone: bool) -> None:
        key = self._names.written(path)
        with self._client.pipeline() as transaction:
            if alone:
                transaction.unlink(key)
            transaction.sadd(key, mark)
            transaction.execute()
        scripts.expire_later(self._client, self._names.expiries, key, KEPT_SECONDS)

    def note_stamp(self, run: Run) -> None:
        """Of a file that an earlier fleet wrote, only its run's record tells."""
        output = run.output
        if output and output.stamp and output.written == output.to:
            self.note_written(output.to, output.stamp, alone=False)

    def forget(self, run: Run) -> None:
        names = self._names
        self.note_stamp(run)
        with self._client.pipeline() as transaction:
            for index in (names.runs, names.runs_of(run.spider), names.open_runs):
                transaction.zrem(index, run.id)
            transaction.hdel(names.run_series, run.id)
            transaction.unlink(self.lock_of(run.id, "").copy)
            transaction.execute()
        scripts.expire_later(self._client, names.expiries, names.run(run.id), _PRUNED_SECONDS)

    def of_crawl(self, spider: str) -> Run | None:
        """The run that counts what the spider's own crawl does, until that is cleared."""
        run_id: Any = self._client.hget(self._names.crawl(spider).state, "run")
        return self.find(run_id.decode()) if run_id else None

    def attach(self, run: Run) -> None:
        self._client.hset(self._names.crawl(run.spider).state, "run", run.id)

    def forget_deliveries(self, crawl: str) -> None:
        self._client.unlink(self._names.deliveries(crawl))

    def detach(self, run: Run) -> None:
        if (current := self.of_crawl(run.spider)) and current.id == run.id:
            self._client.hdel(self._names.crawl(run.spider).state, "run")

    def has_seeds(self, crawl: str) -> bool:
        return bool(self._client.exists(self._names.crawl(crawl).seeds))

    def copy_seeds(self, source: str, target: str) -> None:
        """A page at a time, as the two crawls may be on different shards."""
        seeds, copy = (self._names.crawl(crawl).seeds for crawl in (source, target))
        self._client.unlink(copy)
        copied: Any = 0
        while page := self._client.lrange(seeds, copied, copied + _SEEDS_PER_CALL - 1):
            copied = self._client.rpush(copy, *page)

    def trials(self) -> list[Run]:
        """Those of `fleet try`, which are noted only so that what they leave can be removed."""
        return list(Run.load_all(self._client.hgetall(self._names.trials)).values())

    def note_trial(self, run: Run) -> None:
        self._client.hset(self._names.trials, run.id, run.dump())

    def forget_trial(self, run: Run) -> None:
        self._client.hdel(self._names.trials, run.id)

    def info(self, crawl: str) -> SpiderInfo | None:
        stored: Any = self._client.get(self._names.crawl(crawl).spider_info)
        return SpiderInfo.load(stored) if stored else None

    def save_info(self, crawl: str, info: SpiderInfo) -> None:
        self._client.set(key := self._names.crawl(crawl).spider_info, info.dump())
        await_replica(self._client, key)

    def _index(self, spider: str | None) -> str:
        return self._names.runs_of(spider) if spider else self._names.runs
