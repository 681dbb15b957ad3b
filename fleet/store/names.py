"""The name of every key that fleet owns. docs/reference/stored-formats.md describes each."""

from __future__ import annotations

import hashlib
import re

# The one key that is no project's own.
OWNERS = "fleet:owners"


class Names:
    """On a Cluster, hash tags put the project's records in one slot, and each crawl in one."""

    def __init__(self, project: str, *, cluster: bool = False) -> None:
        self.is_cluster = cluster
        self.project = project
        self._prefix = f"fleet:{hash_tag(project) if cluster else project}:"
        self.format = self._prefix + "format"
        self.lock = self._prefix + "lock"
        self.current = self._prefix + "current"
        self.releases = self._prefix + "releases"
        self.deployed_hosts = self._prefix + "deployed-hosts"
        self.environment = self._prefix + "environment"
        self.spider_infos = self._prefix + "profiles"
        self.run_alone = self._prefix + "run-alone"
        self.desired_states = self._prefix + "plans"
        self.jobs = self._prefix + "jobs"
        self.open_jobs = self._prefix + "open-jobs"
        self.capacities = self._prefix + "capacities"
        self.backoffs = self._prefix + "backoffs"
        self.rejections = self._prefix + "rejections"
        self.supervisor = self._prefix + "supervisor"
        self.supervision = self._prefix + "supervision"
        self.schedules = self._prefix + "schedules"
        self.runs = self._prefix + "runs"
        self.open_runs = self._prefix + "open-runs"
        self.ended_runs = self._prefix + "ended-runs"
        self.run_series = self._prefix + "run-series"
        self.progress = self._prefix + "last-successes"
        self.editions = self._prefix + "editions"
        self.trials = self._prefix + "trials"
        self.runs_lock = self._prefix + "runs-lock"
        self.expiries = self._prefix + "expiries"
        self.site_pauses = self._prefix + "site-pauses"
        self.loans = self._prefix + "page-loans"
        self.storage = self._prefix + "storage:"  # See lua/shared/blobs.lua.

    def allowance(self, name: str) -> str:
        return f"{self._prefix}allowance:{name}"

    def egg(self, release: str) -> str:
        return f"{self._prefix}egg:{release}"

    def lockfile(self, release: str) -> str:
        return f"{self._prefix}lockfile:{release}"

    def upload_lock(self, host: str) -> str:
        return f"{self._prefix}upload-lock:{host}"

    def job(self, job_id: str) -> str:
        return f"{self._prefix}job:{job_id}"

    def run(self, run_id: str) -> str:
        return f"{self._prefix}run:{run_id}"

    def runs_of(self, spider: str) -> str:
        return f"{self._prefix}runs-of:{spider}"

    def baseline(self, like: str) -> str:
        return f"{self._prefix}baseline:{like}"

    def good_runs(self, like: str) -> str:
        return f"{self._prefix}good-runs:{like}"

    def empty_since(self, series: str) -> str:
        return f"{self._prefix}empty-since:{series}"

    def distrusted(self, spider: str) -> str:
        return f"{self._prefix}distrusted:{spider}"

    def written(self, path: str) -> str:
        digest = hashlib.sha256(path.encode(errors="backslashreplace")).hexdigest()
        return f"{self._prefix}written:{digest[:32]}"

    def slots(self, spider: str, host: str) -> str:
        return f"{self._prefix}seats:{spider}:{host}"

    def outbox(self, target: str) -> str:
        return f"{self._prefix}outbox:{target}"

    def crawl(self, spider: str) -> CrawlNames:
        """By a crawl's id: its spider's name, or for an attempt at a run, `Run.crawl`."""
        project, name = f"fleet:{self.project}", hash_tag(spider) if self.is_cluster else spider
        prefix = f"{project}:crawl:{name}:"
        # On a Cluster, the project's own job records are in another slot.
        job_prefix = prefix + "job:" if self.is_cluster else self.job("")
        return CrawlNames(prefix, job_prefix, f"{project}:items-era:{name}")

    def deliveries(self, attempt: str) -> str:
        """By any of a run's `Run.crawl`. On a Cluster, it is in the slot of the spider's lists."""
        spider, _, run = attempt.rpartition(".")[0].rpartition("@")
        return f"{self.crawl(spider).prefix}deliveries:{run}"

    def spider_key(self, key: str, spider: str) -> str:
        """What one of the spider's Scrapy-Redis keys is called on this server."""
        return tagged(key, spider) if self.is_cluster else key


class CrawlNames:
    def __init__(self, prefix: str, job_prefix: str, items_era: str) -> None:
        self.prefix = prefix
        self.job_prefix = job_prefix
        self.copies_jobs = job_prefix.startswith(prefix)
        self.state = prefix + "state"
        self.workers = prefix + "workers"
        self.expiries = prefix + "expiries"
        self.failures = prefix + "failures"
        self.retried_failures = prefix + "notes"
        self.unlisted = prefix + "unlisted-failures"
        self.failure_reasons = prefix + "failure-reasons"
        self.rests, self.rest_ends = prefix + "rests", prefix + "rest-ends"
        self.accepted = prefix + "accepted"
        self.staged_items = prefix + "staged-items"
        self.drained = prefix + "drained"
        self.items_era = items_era  # It outlives a reset, which clears all under the prefix.
        self.saved_queue = prefix + "saved-queue"
        self.saved_dupefilter = prefix + "saved-dupefilter"
        self.throttle = prefix + "throttle"
        self.pauses = prefix + "pauses"
        self.rules_version = prefix + "rules-version"
        self.parked_sites = prefix + "parked-sites"
        self.probes = prefix + "probes"
        self.site_queued = prefix + "site-queued"
        self.site_returned = prefix + "site-returned"
        self.site_pages = prefix + "site-pages"
        self.site_failed = prefix + "site-failed"
        self.failure_indexes = (prefix + "lasting-failures", self.failure_reasons, self.site_failed)
        self.exclusions = prefix + "exclusions"
        self.stats = prefix + "stats"
        # Only a run has these. Any other crawl has the spider's own keys.
        self.spider_info = prefix + "spider-info"
        self.seeds, self.queue = prefix + "seeds", prefix + "requests"
        self.dupefilter, self.items = prefix + "dupefilter", prefix + "items"
        self.fetched, self.undelivered = prefix + "fetched", prefix + "undelivered"
        self.trail_items, self.trail_pages = prefix + "trail:items", prefix + "trail:pages"
        # For a project's own Scrapy-Redis classes, whose formats the scripts don't know.
        self.own_queue, self.own_dupefilter = prefix + "own-requests", prefix + "own-dupefilter"
        self.own_stats = prefix + "own-stats"
        self.turns = prefix + "turns"
        self.borrowed = prefix + "borrowed"
        # What a new crawl must not inherit of its sites.
        self.of_sites: tuple[str, ...] = (
            self.pauses,
            prefix + "pause-changes",
            self.probes,
            self.rests,
            self.rest_ends,
            prefix + "given-up",
            self.site_queued,
            self.site_returned,
            self.site_pages,
            prefix + "budget-claims",
        )
        self.worker_coverage = prefix + "worker-coverage"
        self.item_types = prefix + "item-types"
        self.of_coverage = (
            prefix + "coverage",
            prefix + "coverage-log",
            prefix + "unique",
            self.worker_coverage,
        )
        self.parts = prefix + "parts"
        self.committed_parts = prefix + "committed-parts"
        self.cookies = (prefix + "cookies", prefix + "cookie-versions")
        # In the order that lua/shared/crawl.lua takes them.
        self.for_scripts = (
            self.state,
            self.workers,
            prefix + "strikes",
            self.retried_failures,
            self.failures,
            prefix + "failed-work",
            self.unlisted,
            prefix + "start-sent",
        )

    @property
    def of_trail(self) -> CrawlNames:
        """For reading its lists apart from the items, of which a drain may have staged some."""
        return CrawlNames(self.prefix + "trail:", self.job_prefix, self.items_era)

    def kept(self, run_id: str) -> str:
        return f"{self.prefix}kept:{run_id}"

    def parked(self, line: str) -> str:
        return f"{self.prefix}parked:{line}"

    def history(self, step: int) -> str:
        return f"{self.prefix}history:{step}"

    def site_rate(self, bucket: int) -> str:
        return f"{self.prefix}site-rate:{bucket}"

    def of_lease(self, job_id: str) -> tuple[str, str]:
        return f"{self.prefix}lease:{job_id}", f"{self.prefix}room:{job_id}"

    def held(self, job_id: str) -> str:
        return f"{self.prefix}held:{job_id}"


def hash_tag(name: str) -> str:
    return "{" + name.replace("}", "%7D") + "}"


def is_tagged(key: str, spider: str) -> bool:
    """Redis goes by a key's first braces."""
    first = re.search(r"\{[^}]*\}", key)
    return first is not None and first[0] == hash_tag(spider)


def tagged(key: str, spider: str) -> str:
    """`fbs:requests` becomes `{fbs}:requests`, and `seeds` becomes `{fbs}:seeds`."""
    if is_tagged(key, spider):
        return key
    return f"{hash_tag(spider)}:{key.removeprefix(f'{spider}:')}"
