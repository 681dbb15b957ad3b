"""Choosing the workers that `stop` means, and recording that they are no longer wanted."""

from fleet.crawls.snapshot import Snapshot
from fleet.crawls.workers import Worker
from fleet.errors import UsageError
from fleet.jobs.ids import match_job
from fleet.naming import release_of, run_of


def choose_workers(snapshot: Snapshot, spider: str | None, job: str | None) -> list[Worker]:
    if spider == "":
        raise UsageError("The spider's name is empty.", "Leave it out to stop every spider.")
    workers = snapshot.workers_of(spider)
    if spider and not workers:
        snapshot.require_spider(spider)
    others = _of_others(snapshot, spider)
    if job is not None:
        listed = [each.id for view in snapshot.hosts.values() for each in view.jobs]
        job = match_job(job, {*listed, *(worker.job for worker in workers)})
        if release_of(job) and not snapshot.redis_error and any(w.job == job for w in others):
            raise UsageError(
                f"Job {job} belongs to another environment.", "Stop it with that one's inventory."
            )
        workers = [worker for worker in workers + others if worker.job == job]
    elif doubted := [w.job for w in others if snapshot.redis_error or not release_of(w.job)]:
        snapshot.fleet.operator.warn(
            f"{len(doubted):,} job(s) may be another environment's, and are left running. If "
            f"not, stop each as in `fleet stop --job {doubted[0]}`."
        )
    elif others:
        snapshot.fleet.operator.tell(f"{len(others):,} job(s) of another environment go on.")
    return [w for w in workers if not snapshot.fleet.narrowed or w.host in snapshot.hosts]


def withdraw_spider(snapshot: Snapshot, spider: str | None) -> None:
    """On the snapshot's hosts. Pending jobs on one that is down would start when it is back."""
    workers = {worker.job for worker in snapshot.workers}
    for job, record in snapshot.jobs.items():
        spec = record.spec
        is_chosen = spec and spec.host in snapshot.hosts and spider in (None, spec.spider)
        is_chosen = is_chosen and not run_of(job)  # Whoever follows the run sees to those.
        if is_chosen and job not in workers and not record.heartbeat and not record.stop:
            snapshot.fleet.store.jobs.mark_stop(job, "withdrawn")
    for name in [spider] if spider else snapshot.desired:
        crawl = snapshot.crawl(name)
        # Those include any that have left the inventory.
        started = () if snapshot.fleet.narrowed else crawl.desired.started_hosts
        crawl.want_no_workers_on({*snapshot.hosts, *started})


def withdraw_jobs(snapshot: Snapshot, workers: list[Worker]) -> None:
    """A host stays in the desired state while it has another worker of that spider."""
    for worker in (worker for worker in workers if not worker.run):
        crawl = snapshot.crawl(worker.spider)
        if [other for other in crawl.workers if other.host == worker.host] == [worker]:
            crawl.want_no_workers_on([worker.host])


def _of_others(snapshot: Snapshot, spider: str | None) -> list[Worker]:
    return [
        Worker(job.id, job.spider, host, job.state, None)
        for host, view in snapshot.hosts.items()
        for job in view.jobs
        if job.id in view.of_others and job.state != "finished" and spider in (None, job.spider)
    ]
