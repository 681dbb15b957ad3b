"""What was asked and what is seen: everything that a supervisor decides from."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from fleet.inventory import Host, Inventory
from fleet.operations.context import Fleet
from fleet.operations.fanout import fan_out
from fleet.operations.keys import keys_for
from fleet.operations.orders import version_for
from fleet.operations.roll_call import roll_call
from fleet.operations.survey import Survey, Worker
from fleet.operations.verdict import State, has_work, verdict
from fleet.scrapyd import Scrapyd
from fleet.store.crawl.records import Counts
from fleet.store.project.jobs import JobRecord
from fleet.store.project.releases import Release
from fleet.store.project.slots import Backoff, Rejection
from fleet.store.project.spiders import DesiredState, SpiderInfo
from fleet.store.project.supervision import Mark, Memory, SupervisorRecords

UPLOADS = ""  # In place of a spider, for the back-off of a host that only needs the release.
_LOG_TAIL_BYTES = 32_000


@dataclass(frozen=True)
class Seat:
    job: str
    since: float
    record: JobRecord | None


@dataclass(frozen=True)
class CrawlScene:
    spider: str
    identity: str
    plan: DesiredState
    profile: SpiderInfo
    counts: Counts
    closes_when_done: bool = False
    seats: dict[str, list[Seat]] = field(default_factory=dict)
    backoffs: dict[str, Backoff] = field(default_factory=dict)
    rejection: Rejection | None = None

    @property
    def has_work(self) -> bool:
        return has_work(self.counts, self.profile)


@dataclass(frozen=True)
class Scene:
    """`cut_off` are silent jobs whose logs say that they are waiting for Redis."""

    inventory: Inventory
    now: float
    survey: Survey
    release: Release | None
    crawls: dict[str, CrawlScene]
    memory: Memory
    marks: dict[str, Mark] = field(default_factory=dict)
    upload_backoffs: dict[str, Backoff] = field(default_factory=dict)
    cut_off: frozenset[str] = frozenset()
    is_locked: bool = False

    @property
    def answering(self) -> list[Host]:
        views = self.survey.hosts
        return [h for h in self.inventory.hosts if h.name in views and not views[h.name].error]

    def has_release(self, host: Host, release: str) -> bool:
        return version_for(self.inventory, host, release) in self.survey.hosts[host.name].versions

    def state_of(self, crawl: CrawlScene) -> State:
        stall_after = self.inventory.spider(crawl.spider).stall_after
        workers = self.survey.workers_of(crawl.spider)
        return verdict(crawl.counts, crawl.profile, workers, stall_after)


def records_of(fleet: Fleet) -> SupervisorRecords:
    return SupervisorRecords(fleet.store.client, fleet.store.names)


def look(fleet: Fleet, hosts: Iterable[Host]) -> Scene:
    store, records = fleet.store, records_of(fleet)
    was_locked = store.is_locked()
    survey = roll_call(fleet, hosts)
    if survey.redis_error:
        raise survey.redis_error
    plans, rejections = store.spiders.desired_states(), store.slots.rejections()
    crawls = {
        spider: _crawl(
            fleet, spider, profile, plans.get(spider, DesiredState()), rejections.get(spider)
        )
        for spider, profile in store.spiders.infos().items()
    }
    return Scene(
        inventory=fleet.inventory,
        now=store.now(),
        survey=survey,
        release=store.releases.current(),
        crawls=crawls,
        memory=records.memory(),
        marks=records.marks(),
        upload_backoffs=store.slots.backoffs(UPLOADS),
        cut_off=_cut_off(fleet, survey),
        is_locked=was_locked or store.is_locked(),
    )


def _crawl(
    fleet: Fleet, spider: str, profile: SpiderInfo, plan: DesiredState, rejection: Rejection | None
) -> CrawlScene:
    store = fleet.store
    identity, closes_when_done = records_of(fleet).crawl_identity(spider)
    seated = store.slots.of(spider, plan.started_hosts)
    jobs = store.jobs.get(job for seats in seated.values() for job in seats)
    return CrawlScene(
        spider=spider,
        identity=identity,
        plan=plan,
        profile=profile,
        counts=store.crawl(spider, keys_for(fleet.inventory.spider(spider), profile)).measure(),
        closes_when_done=closes_when_done,
        seats={
            host: [Seat(job, since, jobs.get(job)) for job, since in seats.items()]
            for host, seats in seated.items()
        },
        backoffs=store.slots.backoffs(spider),
        rejection=rejection,
    )


def _cut_off(fleet: Fleet, survey: Survey) -> frozenset[str]:
    """A worker that can't reach Redis is as silent as a frozen one. Only its log tells."""
    silent = [w for w in survey.workers if w.record and w.heartbeat and not w.record.beating]

    def waits(api: Scrapyd, worker: Worker) -> bool:
        log = api.log_tail(worker.spider, worker.job, _LOG_TAIL_BYTES) or ""
        return log.rfind("WARNING: Waiting for Redis") > log.rfind("INFO: Redis is back")

    def waiting_on(api: Scrapyd) -> list[str]:
        return [w.job for w in silent if w.host == api.host.name and waits(api, w)]

    hosts = [host for host in fleet.inventory.hosts if any(w.host == host.name for w in silent)]
    found = fan_out(fleet, hosts, waiting_on).values()
    return frozenset(job for jobs in found if isinstance(jobs, list) for job in jobs)
