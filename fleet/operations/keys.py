"""Which Redis keys a spider uses: from its own report, a probe job, or the inventory."""

from contextlib import suppress
from dataclasses import replace

from fleet.errors import FleetError, UsageError, suggest
from fleet.inventory import Spider
from fleet.operations.context import Fleet
from fleet.operations.launch import WorkerDiedError, await_start, schedule, why_unfit
from fleet.operations.orders import inputs_of, order_for
from fleet.operations.survey import Survey
from fleet.scrapyd import HostError, Scrapyd
from fleet.store.crawl.records import Counts, CrawlRecords
from fleet.store.project.jobs import JobSpec
from fleet.store.project.spiders import DesiredState, Keys, SpiderInfo

_PROBED_HOSTS = 3


def keys_for(spider: Spider, profile: SpiderInfo | None) -> Keys:
    """A report is the truth, and the inventory fills its gaps. Without one, defaults do."""
    named = Keys(
        start=spider.start_key,
        start_type=spider.start_key_type,
        queue=spider.queue_key,
        dupefilter=spider.dupefilter_key,
        items=spider.items_key,
    )
    weaker, stronger = (named, profile.keys) if profile else (Keys.default(spider.name), named)
    return replace(weaker, **{role: key for role, key in vars(stronger).items() if key})


def are_guessed(spider: Spider, profile: SpiderInfo | None) -> bool:
    named = (spider.start_key, spider.queue_key, spider.dupefilter_key, spider.items_key)
    return profile is None and not any(named)


def reported_crawl(fleet: Fleet, spider: str) -> CrawlRecords:
    """The crawl under the keys that are known now, without asking any host."""
    profiles, release = fleet.store.spiders.infos(), fleet.store.releases.current()
    if release and spider not in (*release.spiders, *profiles, *fleet.inventory.spiders):
        raise UsageError(f"There is no spider '{spider}'.", suggest(spider, release.spiders))
    return fleet.store.crawl(spider, keys_for(fleet.inventory.spider(spider), profiles.get(spider)))


def refuse_wrong_types(counts: Counts) -> None:
    for wrong in counts.wrong_types:
        raise UsageError(
            f"The Redis key {wrong.key} is a {wrong.found}, and the spider needs a "
            f"{wrong.expected} there. Nothing was written.",
            "Rename or delete that key, or change the spider's settings to match it.",
        )


def current_profile(
    fleet: Fleet, survey: Survey, spider: str, release: str, plan: DesiredState
) -> SpiderInfo:
    """The spider's profile under this release and plan, from a probe job if it is not known."""
    profile = fleet.store.spiders.infos().get(spider)
    if profile and profile.inputs == inputs_of(fleet.inventory, spider, release, plan):
        return profile

    views = survey.hosts
    apis = [fleet.apis[host.name] for host in fleet.hosts]
    fit = [api for api in apis if not why_unfit(fleet, api, views[api.host.name], release)]
    fit.sort(key=lambda api: sum(job.state != "finished" for job in views[api.host.name].jobs))
    problems = []
    for api in fit[:_PROBED_HOSTS]:
        fleet.operator.progress(f"Asking {spider} for its keys on {api.host.name}")
        order = order_for(fleet.inventory, api.host, spider, release, plan)
        try:
            probe(fleet, api, order)
            return fleet.store.spiders.infos()[spider]
        except HostError as problem:
            problems.append((api.host.name, problem))
            if isinstance(problem, WorkerDiedError) and problem.reported and not api.host.settings:
                break
    if not problems:
        raise FleetError(f"No host can run release {release}.", "See `fleet status`.")
    causes = "".join(f"\n{host}: {problem.cause}" for host, problem in problems)
    raise FleetError(
        fleet.inventory.redact(f"Cannot start {spider}.{causes}"), problems[-1][1].next_step
    )


def probe(fleet: Fleet, api: Scrapyd, order: JobSpec) -> str:
    """Run a job that builds the spider, reports and exits. Returns its id."""
    job = schedule(fleet, api, replace(order, probe=True))
    if problem := await_start(fleet, api, order.spider, [job])[job]:
        with suppress(HostError):
            api.cancel(job)
        fleet.store.jobs.close(job)
        raise problem
    return job
