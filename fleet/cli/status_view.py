"""The tables of `status`: hosts, lasting crawls, runs, and with --by-worker each worker."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from rich.console import Console, Group
from rich.text import Text

from fleet.cli.run_view import NO_ITEMS, OUTCOME_STYLES, live_warnings, runs_table, tally
from fleet.cli.text import (
    UNKNOWN,
    WIDE,
    Cell,
    Lines,
    counted,
    duration,
    moment,
    note,
    number,
    plain,
    problems,
    size,
    table,
    warning,
)
from fleet.commands.status import Status
from fleet.crawls.status import LatestRuns, SpiderStatus, WorkerStatus, describe_time
from fleet.names import short_id
from fleet.releases.catalog import HostStatus
from fleet.runs.report import VERDICTS
from fleet.store.project.jobs import Heartbeat

_STATE_STYLES = {"crawling": "green", "stalled": "bold red", "paused": "yellow", "done": "cyan"}
_RATES = {"pages_per_second": "Pages/s", "items_per_second": "Items/s"}
_BAD = {"failed", "rejected"}
# The host table's header, its rule, its summary, and the cursor's line.
_HOST_FRAME_LINES = 4
_SHOWN_RUNS, _SHOWN_SPIDERS = 10, 60
_WORKER_FIGURES = (">Pages", ">Items", ">Errors", ">Pages/s", ">In\nflight", ">CPU", ">Memory")


@dataclass(frozen=True)
class StatusView:
    """With a `height`, hosts give up their room to the spiders: healthy ones first."""

    width: int
    by_worker: bool = False
    height: int | None = None
    show_all: bool = False

    @property
    def wide(self) -> bool:
        return self.width >= WIDE

    def render(self, status: Status) -> Lines:
        above = [self._heading(status), Text()]
        below = list(self._below_hosts(status))
        room = len(status.hosts)
        if self.height:
            used = len(Console(width=self.width).render_lines(Group(*above, *below)))
            room = max(1, self.height - used - _HOST_FRAME_LINES)
        yield from (*above, *self._hosts(status.hosts, room), *below)

    def _below_hosts(self, status: Status) -> Lines:
        yield from problems(redis=status.redis.error)
        if self.height is None:
            yield from problems(status.hosts)
        if any(host.drift for host in status.hosts) and status.release:
            cause = "Hosts with drift lack the current release or today's secrets"
            yield warning(f"{cause}: repeat the last deploy or rollback.")
        yield Text()
        if status.spiders:
            yield from self._tables(status.spiders, status.time)
            yield from self._notes(status.spiders)
            if self.by_worker:
                yield from _worker_tables(status.spiders, wide=self.wide)
        elif status.redis.reachable and any(host.reachable for host in status.hosts):
            yield plain("No spiders yet: run `fleet deploy`.")
        if status.runs:
            yield from (Text(), runs_table(status.runs[:_SHOWN_RUNS], self.width))
            yield from live_warnings(status.runs[:_SHOWN_RUNS])
        if hidden := status.runs[_SHOWN_RUNS:]:
            yield note(f"and {len(hidden):,} more: {tally(hidden)}")

    def _heading(self, status: Status) -> Text:
        up = sum(host.reachable for host in status.hosts)
        return Text("   ").join(
            [
                plain(status.project, "bold"),
                plain(f"{up}/{len(status.hosts)} hosts up"),
                plain("Redis up") if status.redis.reachable else plain("Redis down", "bold red"),
                note(moment(status.time, "%H:%M:%S")),
            ]
        )

    def _hosts(self, hosts: list[HostStatus], room: int) -> Lines:
        if len(hosts) > room:
            hosts = sorted(hosts, key=lambda host: (host.reachable, not host.drift))
        headers = ("Host", "State", "Release", ">Running", ">Pending")
        yield table(headers, map(_host_row, hosts[:room]))
        if hidden := hosts[room:]:
            up, running = sum(h.reachable for h in hidden), sum(h.running or 0 for h in hidden)
            yield note(f"and {len(hidden)} more: {up} up, {running} running")

    def _tables(self, spiders: list[SpiderStatus], now: float) -> Lines:
        """Once there are runs, a spider that has nothing to show gets no row of zeros."""
        runs = {spider.name: spider.latest_runs for spider in spiders if spider.latest_runs}
        if not runs:
            yield from self._crawls(spiders)
            return
        crawls = [s for s in spiders if s.has_lasting_crawl or (s.items and s.name not in runs)]
        if crawls:
            yield from (*self._crawls(crawls), Text())
        yield from self._runs(runs, now)
        used = {*runs, *(spider.name for spider in crawls)}
        if unused := [spider.name for spider in spiders if spider.name not in used]:
            yield note(f"No crawl and no runs: {_names(unused)}.")
        if any(each.broken for each in runs.values()):
            yield plain("`fleet runs --broken` says what broke, and why.")

    def _runs(self, by_spider: dict[str, LatestRuns], now: float) -> Lines:
        ranked = sorted(by_spider.items(), key=lambda entry: _urgency(entry[1]))
        most = len(ranked) if self.show_all else _SHOWN_SPIDERS
        figures = {
            "workers": "Workers",
            "remaining": "Left",
            "pages": "Pages",
            "items": "Items",
            "failed": "Failed",
        } | (_RATES if self.wide else {})
        rows: list[list[Cell]] = [
            [
                spider,
                _outcomes(runs),
                f"{duration(now - runs.ended_at).split()[0]} ago" if runs.ended_at else "",
                *(_sum(runs, name) for name in figures),
            ]
            for spider, runs in ranked[:most]
        ]
        headers = ["Spider", "Latest runs", ">Ended", *(f">{title}" for title in figures.values())]
        yield table(headers, rows, compact=not self.wide)
        yield from _more([_in_a_word(runs) for _, runs in ranked[most:]])

    def _crawls(self, spiders: list[SpiderStatus]) -> Lines:
        ranked = sorted(spiders, key=lambda s: (not s.workers, s.state == "idle"))
        most = len(ranked) if self.show_all else _SHOWN_SPIDERS
        figures = {
            "workers": "Workers",
            "start_urls": "Start URLs" if self.wide else "Start\nURLs",
            "queue": "Queue",
            "in_flight": "In flight" if self.wide else "In\nflight",
            "dupefilter": "Dupefilter",
            "items": "Items",
            "failed": "Failed",
        }
        if self.wide:
            figures |= _RATES
        rows: list[list[Cell]] = [
            [
                spider.name,
                plain(spider.state, _STATE_STYLES.get(spider.state, "")),
                *(_figure(spider, name, compact=not self.wide) for name in figures),
            ]
            for spider in ranked[:most]
        ]
        headers = ["Spider", "State", *(f">{title}" for title in figures.values())]
        yield table(headers, rows, unwrapped=["State"])
        yield from _more([spider.state for spider in ranked[most:]])

    def _notes(self, spiders: list[SpiderStatus]) -> Iterator[Text]:
        for spider in spiders:
            rates = {"pages": spider.pages_per_second, "items": spider.items_per_second}
            known = [f"{number(rate)} {unit}/s" for unit, rate in rates.items() if rate is not None]
            known = known if spider.workers and not self.wide else []
            if spider.seconds_left:
                known.append(f"{describe_time(spider.seconds_left)} left")
            if spider.repeated:
                known.append(f"{counted(spider.repeated, 'repeated item')} dropped")
            if known:
                yield plain(f"{spider.name}: {', '.join(known)}")
            yield from (warning(f"{spider.name}: {text}") for text in spider.warnings)


def _names(spiders: list[str]) -> str:
    return ", ".join(spiders) if len(spiders) <= 3 else f"{len(spiders)} spiders"


def _more(states: list[str]) -> Lines:
    if states:
        counts = ", ".join(f"{count:,} {state}" for state, count in Counter(states).items())
        yield note(f"and {len(states):,} more: {counts}. --all shows them.")


def _in_a_word(runs: LatestRuns) -> str:
    return "broken" if runs.broken else "with no items" if runs.empty else runs.state


def _outcomes(runs: LatestRuns) -> Text:
    is_one = sum(runs.outcomes.values()) == 1
    parts = [(verdict, count, OUTCOME_STYLES[verdict]) for verdict, count in runs.outcomes.items()]
    if (lossy := runs.broken - sum(runs.outcomes.get(verdict, 0) for verdict in _BAD)) > 0:
        parts.append(("lost data", lossy, OUTCOME_STYLES["failed"]))
    if runs.empty and runs.items:
        parts.append(("with no items", runs.empty, "bold yellow"))
    return Text(", ").join(
        plain(word if is_one else f"{count:,} {word}", style) for word, count, style in parts
    )


def _sum(runs: LatestRuns, figure: str) -> Cell:
    total: float | None = getattr(runs, figure)
    return NO_ITEMS if figure == "items" and runs.empty and not total else total


def _urgency(runs: LatestRuns) -> tuple[bool, bool, int, bool]:
    return runs.ended_at is not None, not runs.broken, VERDICTS.index(runs.state), not runs.empty


def _figure(spider: SpiderStatus, name: str, *, compact: bool) -> str:
    value, shape = getattr(spider, name), spider.dupefilter_shape
    is_estimate = name == "dupefilter" and value and shape and shape.kind == "bloom"
    return ("~" if is_estimate else "") + number(value, compact=compact)


def _host_row(host: HostStatus) -> list[Cell]:
    if host.error:
        return [host.name, plain(host.error.summary, "bold red"), UNKNOWN, UNKNOWN, UNKNOWN]
    release = plain(host.release or "none") + warning(" (drift)" if host.drift else "")
    return [host.name, plain("up", "green"), release, host.running, host.pending]


def _worker_tables(spiders: list[SpiderStatus], *, wide: bool) -> Lines:
    machines: dict[str, Heartbeat] = {}
    for spider in spiders:
        if workers := spider.all_workers:
            yield Text()
            yield plain(f"Workers of {spider.name}", "bold")
            figures = [title.replace("\n", " ") if wide else title for title in _WORKER_FIGURES]
            headers = ["Host", "Job", "State", *figures] + ["Statuses"] * wide
            rows = (_worker_row(worker)[: len(headers)] for worker in workers)
            yield table(headers, rows, compact=True)
            if not wide:
                beats = (worker.heartbeat for worker in workers if worker.heartbeat)
                total = sum((Counter(beat.statuses) for beat in beats), Counter[str]())
                yield plain(f"Status codes: {_statuses(total) or 'none yet'}")
        machines |= {_host(w): w.heartbeat for w in workers if w.heartbeat}
    if machines:
        yield Text()
        headers = ["Host", ">Load", ">CPUs", ">Free memory", ">Free disk"]
        yield table(headers, map(_machine_row, machines, machines.values()))


def _host(worker: WorkerStatus) -> str:
    return worker.host or (worker.heartbeat.hostname if worker.heartbeat else UNKNOWN)


def _worker_row(worker: WorkerStatus) -> list[Cell]:
    state = plain(worker.state, "green" if worker.state == "running" else "yellow")
    known: list[Cell] = [_host(worker), short_id(worker.job), state]
    heartbeat = worker.heartbeat
    if heartbeat is None:
        return [*known, *[UNKNOWN] * (len(_WORKER_FIGURES) + 1)]
    return [
        *known,
        heartbeat.pages,
        heartbeat.items,
        heartbeat.errors,
        heartbeat.pages_per_second,
        heartbeat.in_flight,
        UNKNOWN if heartbeat.cpu_percent is None else f"{heartbeat.cpu_percent:.0f}%",
        size(heartbeat.memory_bytes),
        _statuses(heartbeat.statuses),
    ]


def _statuses(counts: Mapping[str, int]) -> str:
    return " ".join(f"{status}:{count}" for status, count in sorted(counts.items()))


def _machine_row(name: str, heartbeat: Heartbeat) -> list[Cell]:
    machine = heartbeat.machine
    free = (size(machine.get(f"{part}_free_bytes")) for part in ("memory", "disk"))
    return [name, machine.get("load"), machine.get("cpus"), *free]
