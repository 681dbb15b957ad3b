"""The tables of `status --by-worker`."""

from collections import Counter
from collections.abc import Iterator, Mapping

from rich.console import RenderableType
from rich.text import Text

from fleet.cli.text import UNKNOWN, number, plain, size, table
from fleet.crawls.status import SpiderStatus, WorkerStatus
from fleet.names import short_id
from fleet.store.project.jobs import Heartbeat

_FIGURES = (">Pages", ">Items", ">Errors", ">Pages/s", ">In\nflight", ">CPU", ">Memory")


def worker_tables(spiders: list[SpiderStatus], *, wide: bool) -> Iterator[RenderableType]:
    machines: dict[str, Heartbeat] = {}
    for spider in spiders:
        if workers := spider.all_workers:
            yield Text()
            yield plain(f"Workers of {spider.name}", "bold")
            figures = [title.replace("\n", " ") if wide else title for title in _FIGURES]
            headers = ["Host", "Job", "State", *figures] + ["Statuses"] * wide
            yield table(headers, (_row(worker)[: len(headers)] for worker in workers))
            if not wide:
                beats = (worker.heartbeat for worker in workers if worker.heartbeat)
                total = sum((Counter(beat.statuses) for beat in beats), Counter[str]())
                yield plain(f"Status codes: {_statuses(total) or 'none yet'}")
        machines |= {_host(w): w.heartbeat for w in workers if w.heartbeat}
    if machines:
        yield Text()
        headers = ["Host", ">Load", ">CPUs", ">Free memory", ">Free disk"]
        yield table(
            headers, (_machine_row(name, heartbeat) for name, heartbeat in machines.items())
        )


def _host(worker: WorkerStatus) -> str:
    return worker.host or (worker.heartbeat.hostname if worker.heartbeat else UNKNOWN)


def _row(worker: WorkerStatus) -> list[str | Text]:
    state = plain(worker.state, "green" if worker.state == "running" else "yellow")
    known: list[str | Text] = [_host(worker), short_id(worker.job), state]
    heartbeat = worker.heartbeat
    if heartbeat is None:
        return [*known, *[UNKNOWN] * (len(_FIGURES) + 1)]
    counts = (
        heartbeat.pages,
        heartbeat.items,
        heartbeat.errors,
        heartbeat.pages_per_second,
        heartbeat.in_flight,
    )
    return [
        *known,
        *(number(count, compact=True) for count in counts),
        UNKNOWN if heartbeat.cpu_percent is None else f"{heartbeat.cpu_percent:.0f}%",
        size(heartbeat.memory_bytes),
        _statuses(heartbeat.statuses),
    ]


def _statuses(counts: Mapping[str, int]) -> str:
    return " ".join(f"{status}:{count}" for status, count in sorted(counts.items()))


def _machine_row(name: str, heartbeat: Heartbeat) -> list[str]:
    machine = heartbeat.machine
    free = (size(machine.get(f"{part}_free_bytes")) for part in ("memory", "disk"))
    return [name, number(machine.get("load")), number(machine.get("cpus")), *free]
