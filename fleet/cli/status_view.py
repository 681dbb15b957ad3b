"""The status tables."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from fleet.cli.run_view import OUTCOME_STYLES, runs_table, tally
from fleet.cli.text import UNKNOWN, WIDE, counted, duration, number, plain, problems, table
from fleet.cli.worker_view import worker_tables
from fleet.commands.status import Status
from fleet.crawls.status import LatestRuns, SpiderStatus, describe_time
from fleet.releases.catalog import HostStatus
from fleet.runs.report import VERDICTS

_STATE_STYLES = {"crawling": "green", "stalled": "bold red", "paused": "yellow", "done": "cyan"}
_RATES = {"pages_per_second": "Pages/s", "items_per_second": "Items/s"}
_BAD = {"failed", "rejected"}
# The host table's header, its rule, its summary, and the cursor's line.
_HOST_FRAME_LINES = 4
_SHOWN_RUNS = 10


@dataclass(frozen=True)
class StatusView:
    """With a `height`, hosts give up their room to the spiders: healthy ones first."""

    width: int
    by_worker: bool = False
    height: int | None = None

    def render(self, status: Status) -> Iterator[RenderableType]:
        above = [self._heading(status), Text()]
        below = list(self._below_hosts(status))
        room = len(status.hosts)
        if self.height:
            used = len(Console(width=self.width).render_lines(Group(*above, *below)))
            room = max(1, self.height - used - _HOST_FRAME_LINES)
        yield from (*above, *self._hosts(status.hosts, room), *below)

    def _below_hosts(self, status: Status) -> Iterator[RenderableType]:
        yield from problems(redis=status.redis.error)
        if self.height is None:
            yield from problems(status.hosts)
        if any(host.drift for host in status.hosts) and status.release:
            cause = "Hosts with drift lack the current release or today's secrets"
            yield plain(f"{cause}: repeat the last deploy or rollback.", "yellow")
        yield Text()
        if status.spiders:
            yield from self._tables(status.spiders, status.time)
            yield from self._notes(status.spiders)
            if self.by_worker:
                yield from worker_tables(status.spiders, wide=self.width >= WIDE)
        elif status.redis.reachable and any(host.reachable for host in status.hosts):
            yield plain("No spiders yet: run `fleet deploy`.")
        if status.runs:
            yield from (Text(), runs_table(status.runs[:_SHOWN_RUNS], self.width))
        for run in status.runs[:_SHOWN_RUNS]:
            yield from (plain(f"{run.id}: {text}", "yellow") for text in run.warnings)
        if hidden := status.runs[_SHOWN_RUNS:]:
            yield plain(f"and {len(hidden):,} more: {tally(hidden)}", "dim")

    def _heading(self, status: Status) -> Text:
        up = sum(host.reachable for host in status.hosts)
        return Text("   ").join(
            [
                plain(status.project, "bold"),
                plain(f"{up}/{len(status.hosts)} hosts up"),
                plain("Redis up") if status.redis.reachable else plain("Redis down", "bold red"),
                plain(time.strftime("%H:%M:%S", time.localtime(status.time)), "dim"),
            ]
        )

    def _hosts(self, hosts: list[HostStatus], room: int) -> Iterator[RenderableType]:
        if len(hosts) > room:
            hosts = sorted(hosts, key=lambda host: (host.reachable, not host.drift))
        headers = ("Host", "State", "Release", ">Running", ">Pending")
        yield table(headers, map(_host_row, hosts[:room]))
        if hidden := hosts[room:]:
            up, running = sum(h.reachable for h in hidden), sum(h.running or 0 for h in hidden)
            yield plain(f"and {len(hidden)} more: {up} up, {running} running", "dim")

    def _tables(self, spiders: list[SpiderStatus], now: float) -> Iterator[RenderableType]:
        """Once there are runs, a spider that has nothing to show gets no row of zeros."""
        runs = {spider.name: spider.latest_runs for spider in spiders if spider.latest_runs}
        if not runs:
            yield self._crawls(spiders)
            return
        crawls = [s for s in spiders if s.has_lasting_crawl or (s.items and s.name not in runs)]
        if crawls:
            yield from (self._crawls(crawls), Text())
        yield self._runs(runs, now)
        if unused := [s.name for s in spiders if s.name not in runs and s not in crawls]:
            yield plain(f"Not run yet: {_names(unused)}.", "dim")
        if bad := [name for name, each in runs.items() if each.outcomes.keys() & _BAD]:
            yield plain(f"`fleet runs {bad[0] if len(bad) == 1 else 'SPIDER'}` lists each run.")

    def _runs(self, by_spider: dict[str, LatestRuns], now: float) -> Table:
        wide = self.width >= WIDE
        figures = {
            "workers": "Workers",
            "remaining": "Left",
            "pages": "Pages",
            "items": "Items",
            "failed": "Failed",
        } | (_RATES if wide else {})
        rows: list[list[str | Text]] = [
            [
                spider,
                _outcomes(runs),
                f"{duration(now - runs.ended_at).split()[0]} ago" if runs.ended_at else "",
                *(number(getattr(runs, name), compact=not wide) for name in figures),
            ]
            for spider, runs in sorted(by_spider.items(), key=lambda e: VERDICTS.index(e[1].state))
        ]
        return table(
            ["Spider", "Latest runs", ">Ended", *(f">{t}" for t in figures.values())], rows
        )

    def _crawls(self, spiders: list[SpiderStatus]) -> Table:
        wide = self.width >= WIDE
        figures = {
            "workers": "Workers",
            "start_urls": "Start URLs" if wide else "Start\nURLs",
            "queue": "Queue",
            "in_flight": "In flight" if wide else "In\nflight",
            "dupefilter": "Dupefilter",
            "items": "Items",
            "failed": "Failed",
        }
        if wide:
            figures |= _RATES
        rows: list[list[str | Text]] = [
            [
                spider.name,
                plain(spider.state, _STATE_STYLES.get(spider.state, "")),
                *(_figure(spider, name, compact=not wide) for name in figures),
            ]
            for spider in sorted(spiders, key=lambda s: (not s.workers, s.state == "idle"))
        ]
        built = table(["Spider", "State", *(f">{title}" for title in figures.values())], rows)
        built.columns[1].no_wrap = True
        return built

    def _notes(self, spiders: list[SpiderStatus]) -> Iterator[Text]:
        for spider in spiders:
            rates = {"pages": spider.pages_per_second, "items": spider.items_per_second}
            known = [f"{number(rate)} {unit}/s" for unit, rate in rates.items() if rate is not None]
            known = known if self.width < WIDE and spider.workers else []
            if spider.seconds_left:
                known.append(f"{describe_time(spider.seconds_left)} left")
            if spider.repeated:
                known.append(f"{counted(spider.repeated, 'repeated item')} dropped")
            if known:
                yield plain(f"{spider.name}: {', '.join(known)}")
            yield from (plain(f"{spider.name}: {text}", "yellow") for text in spider.warnings)
        if guessed := [s.name for s in spiders if s.keys_guessed and s.has_lasting_crawl]:
            yield plain(f"Default key names assumed for {_names(guessed)}.", "dim")


def _names(spiders: list[str]) -> str:
    return ", ".join(spiders) if len(spiders) <= 3 else f"{len(spiders)} spiders"


def _outcomes(runs: LatestRuns) -> Text:
    is_one = sum(runs.outcomes.values()) == 1
    return Text(", ").join(
        plain(verdict if is_one else f"{count:,} {verdict}", OUTCOME_STYLES[verdict])
        for verdict, count in runs.outcomes.items()
    )


def _figure(spider: SpiderStatus, name: str, *, compact: bool) -> str:
    value, shape = getattr(spider, name), spider.dupefilter_shape
    is_estimate = name == "dupefilter" and value and shape and shape.kind == "bloom"
    return ("~" if is_estimate else "") + number(value, compact=compact)


def _host_row(host: HostStatus) -> list[str | Text]:
    if host.error:
        return [host.name, plain(host.error.summary, "bold red"), UNKNOWN, UNKNOWN, UNKNOWN]
    release = plain(host.release or "none") + plain(" (drift)" if host.drift else "", "yellow")
    return [host.name, plain("up", "green"), release, number(host.running), number(host.pending)]
