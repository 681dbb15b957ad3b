"""A job's first contact with Redis, to fetch its spec. Scrapy has not set up logging yet."""

import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from redis import BusyLoadingError, RedisError

from ...store import NewerFormatError, Store
from ..capacity import host_capacity
from ..job import Job
from ..outage import wait_for_redis
from .connection import TIMEOUT_SECONDS, Connection
from .refusal import log, log_file, refuse

# A failover takes a little over 30 s with Sentinel's defaults, and `fleet start` waits 90 s.
FAILOVER_SECONDS = 60


def load_job(job_id: str, deployment: Mapping[str, Any], connection: Connection) -> Job:
    """Exits if the job can't run, with the reason in its log, where `fleet start` looks for it."""
    deadline = time.monotonic() + FAILOVER_SECONDS

    def look_up() -> tuple[Job, bool]:
        url, topology = connection.url, connection.topology
        store = Store.open(url, deployment["project"], TIMEOUT_SECONDS, topology)
        record = store.jobs.get([job_id]).get(job_id)
        spec, stop = (record.spec, record.stop) if record else (None, None)
        return Job(job_id, deployment, store, spec), bool(spec and stop)

    def is_outage(error: Exception) -> bool:
        # A host that reaches no server at all is far more often misconfigured than unlucky.
        is_reached = isinstance(error, BusyLoadingError) or connection.is_locatable()
        return is_reached and time.monotonic() < deadline

    try:
        job, is_stopped = wait_for_redis(look_up, is_outage, log)
    except (RedisError, NewerFormatError) as error:
        refuse(f"This host cannot use Redis at {connection.address}: {error}")
    if job.spec is None and job_id.startswith(deployment["release"]):
        refuse("Redis has lost this job's arguments and settings.")
    if is_stopped:
        job.end(close_reason="shutdown")
        sys.exit()
    job.log_file = log_file()
    if job.spec:
        with suppress(RedisError):
            job.store.slots.save_capacity(job.host, host_capacity())
    return job
