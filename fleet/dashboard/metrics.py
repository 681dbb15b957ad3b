"""A status and runs as Prometheus metrics. A figure that can't be known has no sample."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from fleet.crawls.sites import SiteState
from fleet.crawls.status import SpiderStatus
from fleet.crawls.view import CrawlState
from fleet.dashboard.feed import Reading
from fleet.dashboard.page import crawl_sites, machines
from fleet.dashboard.runs import Arguments, RunHistory, in_detail
from fleet.names import fingerprint
from fleet.runs.report import VERDICTS, RunStatus, shown_args
from fleet.store.project.runs import Run

# Each site is a dozen time series, and a broad crawl has 100,000 sites.
SITES = 50
# Arguments and field names can be anything, so both are cut.
ARGUMENT_SETS = 10
FIELDS = 50
_LABEL_CHARACTERS = 100
# Each metric's name, with the field that it comes from and its help text.
_HOST = {
    "up": ("reachable", "1 if the host's Scrapyd answers."),
    "drift": ("drift", "1 if the host lacks the current release."),
    "running_jobs": ("running", "Jobs of this project that run on the host."),
    "pending_jobs": ("pending", "Jobs of this project that wait on the host."),
}
_MACHINE = {
    "load1": ("load", "The load average over one minute."),
    "cpus": ("cpus", "The number of CPUs."),
    "memory_size_bytes": ("memory_total_bytes", "All memory."),
    "memory_free_bytes": ("memory_free_bytes", "Available memory."),
    "disk_size_bytes": ("disk_total_bytes", "The size of the disk that Scrapyd works on."),
    "disk_free_bytes": ("disk_free_bytes", "Free space on that disk."),
}
_SPIDER = {
    "workers": ("workers", "Running workers."),
    "start_urls": ("start_urls", "Start URLs that wait."),
    "queued_requests": ("queue", "Requests in the queue."),
    "in_flight_requests": ("in_flight", "Requests that workers hold."),
    "fingerprints": ("dupefilter", "Entries in the dupefilter."),
    "stored_items": ("items", "Items in the list, or without one, those scraped."),
    "failed_requests": ("failed", "Requests that failed and have not been retried."),
    "pages_per_second": ("pages_per_second", "Responses per second, over the last few."),
    "items_per_second": ("items_per_second", "Items per second, over the last few."),
    "pages_total": ("pages", "Pages that this crawl has finished."),
    "items_total": ("items_total", "Items stored, with those that were drained."),
}
_SITE = {
    "queued_requests": ("queued", "The site's seeds and requests that wait."),
    "pages": ("pages", "The site's pages that this crawl has finished."),
    "failed_requests": ("failed", "The site's requests that failed and have not been retried."),
    "pages_per_second": ("pages_per_second", "The site's pages per second, over the last 10."),
}
_RUN = {
    "start_timestamp_seconds": ("started_at", "When the run began."),
    "duration_seconds": ("seconds", "How long it has taken."),
    "pages": ("pages", "Its pages."),
    "items": ("items", "Its items."),
    "failed_requests": ("failed", "Its requests that failed."),
}
_ENDINGS = [verdict for verdict in VERDICTS if verdict not in ("queued", "running")]

Sample = tuple[Sequence[str], float | None]


def _memory_of(spider: SpiderStatus) -> int | None:
    beats = (worker.heartbeat for worker in spider.all_workers if worker.state != "silent")
    return sum(beat.memory_bytes or 0 for beat in beats if beat) or None


class StatusCollector(Collector):
    def __init__(self, reading: Reading) -> None:
        self._reading, self._status = reading, reading.status

    def collect(self) -> Iterator[Metric]:
        status, family = self._status, self._family
        yield family(
            "status_timestamp_seconds", "When the fleet was looked at.", [], [([], status.time)]
        )
        yield family("redis_up", "1 if Redis answers.", [], [([], status.redis.reachable)])
        for name, (field, text) in _HOST.items():
            samples = [([host.name], getattr(host, field)) for host in status.hosts]
            yield family(f"host_{name}", text, ["host"], samples)
        by_host = machines(status.spiders)
        for name, (field, text) in _MACHINE.items():
            samples = [([host], machine.get(field)) for host, machine in by_host.items()]
            yield family(f"host_{name}", text, ["host"], samples)
        for name, (field, text) in _SPIDER.items():
            samples = [([spider.name], getattr(spider, field)) for spider in status.spiders]
            yield family(f"spider_{name}", text, ["spider"], samples)
        samples = [([spider.name], _memory_of(spider)) for spider in status.spiders]
        text = "The memory of its workers and of the processes that they started."
        yield family("spider_memory_bytes", text, ["spider"], samples)
        samples = [
            ([spider.name, state], spider.state == state)
            for spider in status.spiders
            for state in get_args(CrawlState)
        ]
        yield family("spider_state", "1 for the spider's verdict.", ["spider", "state"], samples)
        samples = [
            ([spider.name, verdict], spider.latest_runs.outcomes.get(verdict, 0))
            for spider in status.spiders
            if spider.latest_runs
            for verdict in VERDICTS
        ]
        text = "How many of the spider's latest runs have this outcome."
        yield family("spider_latest_runs", text, ["spider", "outcome"], samples)
        yield from self._of_sites()
        yield from self._of_runs()

    def _of_sites(self) -> Iterator[Metric]:
        labels = ["spider", "site"]
        begun = (spider for spider in self._status.spiders if spider.state != "idle")
        found = (crawl_sites(self._reading, spider, SITES, "pages") for spider in begun)
        sites = [(each.spider, site) for each in filter(None, found) for site in each.sites]
        for name, (field, text) in _SITE.items():
            samples = [([spider, site.site], getattr(site, field)) for spider, site in sites]
            yield self._family(f"site_{name}", text, labels, samples)
        samples = [
            ([spider, site.site, state], site.state == state)
            for spider, site in sites
            for state in get_args(SiteState)
        ]
        yield self._family("site_state", "1 for the site's state.", [*labels, "state"], samples)

    def _of_runs(self) -> Iterator[Metric]:
        reading, labels = self._reading, ["spider", "args"]
        if (history := reading.runs) is None:
            return
        samples: list[Sample] = [
            ([spider, outcome], sum(run.outcome == outcome for run in history.going(spider)))
            for spider in history.snapshot.spiders
            for outcome in ("queued", "running")
        ]
        yield self._family("spider_runs", "Runs that are going.", ["spider", "outcome"], samples)
        runs = [
            ([spider, args], run)
            for spider in history.snapshot.spiders
            for args, run in reading.once(("measured", spider), partial(measured, history, spider))
            or ()
        ]
        last = [(own, run) for own, run in runs if not run.is_going]
        current = [(own, run) for own, run in runs if run.is_going]
        for prefix, chosen in {"last_run": last, "current_run": current}.items():
            for name, (field, text) in _RUN.items():
                samples = [(own, getattr(run, field)) for own, run in chosen]
                yield self._family(f"{prefix}_{name}", text, labels, samples)
            samples = [
                ([*own, name], share) for own, run in chosen for name, share in coverage(run)
            ]
            text = "The share of items in which the field is filled."
            yield self._family(f"{prefix}_field_filled_ratio", text, [*labels, "field"], samples)
        samples = [([*own, each], run.verdict == each) for own, run in last for each in _ENDINGS]
        yield self._family("last_run_outcome", "1 for how it ended.", [*labels, "outcome"], samples)
        samples = [([*own, short(c.name)], c.passed) for own, run in last for c in run.checks]
        text = "1 if the run passed this check."
        yield self._family("last_run_check_passed", text, [*labels, "check"], samples)

    def _family(self, name: str, text: str, labels: list[str], samples: Iterable[Sample]) -> Metric:
        kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
        family = kind(f"fleet_{name}", text, labels=["project", *labels])
        for values, figure in samples:
            if figure is not None:
                family.add_metric([self._status.project, *values], float(figure))
        return family


def measured(history: RunHistory, spider: str) -> list[tuple[str, RunStatus]]:
    """For each of the latest sets of arguments, the last run that ended and the one running.

    Each comes with its label, which has the arguments as written, and so is the same every night.
    """

    def label(args: Arguments) -> str:
        return args_label(shown_args(history.snapshot.fleet, args))

    def latest(arguments: dict[str, Arguments]) -> list[Run]:
        by_label: dict[str, str] = {}
        for run_id, args in arguments.items():
            by_label.setdefault(label(args), run_id)
            if len(by_label) == ARGUMENT_SETS:
                break
        return history.get(by_label.values())

    going = reversed(history.going(spider))
    running = {run.id: run.args_as_written for run in going if run.outcome == "running"}
    runs = [run for run in latest(history.arguments(spider)) if not run.is_going] + latest(running)
    labels = [label(run.args_as_written) for run in runs]
    return list(zip(labels, in_detail(history, runs), strict=True))


def args_label(args: Arguments) -> str:
    text = " ".join(f"{name}={shlex.quote(value)}" for name, value in sorted(args.items()))
    return short(text)


def coverage(run: RunStatus) -> list[tuple[str, float]]:
    """Those that are checked come first, then the least nested. One that has vanished is 0."""
    checked = {c.name.removeprefix("filled.") for c in run.checks if c.name.startswith("filled.")}
    names = {*run.fields, *run.previous_fields, *checked} if run.fields else set()
    first = sorted(names, key=lambda name: (name not in checked, name.count("."), name))
    return [(short(name), run.fields.get(name, 0)) for name in first[:FIELDS]]


def short(text: str) -> str:
    """Texts that differ stay different. Half of a surrogate pair could not be sent."""
    text = text.encode(errors="backslashreplace").decode()
    if len(text) <= _LABEL_CHARACTERS:
        return text
    return f"{text[:_LABEL_CHARACTERS]}…{fingerprint(text)[:8]}"
