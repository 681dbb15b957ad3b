"""The jobs of one attempt at a run, started by hand so that a test sees only the workers' side."""

import json
import secrets
from dataclasses import replace

from fleet.inventory import load_inventory
from fleet.naming import new_job_id
from fleet.specs import spec_for
from fleet.store import Store
from fleet.store.project.spiders import DesiredState, Keys
from tests.support.waiting import wait_for


class Attempt:
    def __init__(self, rig, spider, *, shared=False, settings=None, **args):
        self.rig, self.spider, self.shared = rig, spider, shared
        self.desired = DesiredState(args, settings or {})
        self.store = Store(rig.redis, rig.name)
        self.id = f"{spider}@{secrets.token_hex(4)}.1"
        self.names = self.store.names.crawl(self.id)
        self.records = self.store.crawl(self.id, Keys.of_run(self.names))
        self.jobs = []

    def start(self, *hosts, probe=False):
        inventory = load_inventory(self.rig.inventory)
        release = self.store.releases.current().name
        for host in (h for name in hosts or "a" for h in inventory.hosts if h.name == name):
            spec = spec_for(inventory, host, self.spider, release, self.desired)
            self.jobs.append(job := new_job_id(spec.version, probe=probe))
            self.store.jobs.create(job, replace(spec, run=self.id, shared=self.shared, probe=probe))
            options = {"spider": self.spider, "jobid": job, "_version": spec.version}
            assert self.rig.api(host.name, "schedule", post=True, **options)["status"] == "ok"
        return self

    def wait(self):
        wait_for(lambda: all(job.ended for job in self.store.jobs.get(self.jobs).values()))
        return self.records.measure()

    @property
    def heartbeat(self):
        return self.store.jobs.get(self.jobs)[self.jobs[-1]].heartbeat

    @property
    def info(self):
        return self.store.runs.info(self.id)

    @property
    def items(self):
        return [json.loads(item) for item in self.rig.redis.lrange(self.names.items, 0, -1)]

    @property
    def crawled(self):
        return sorted(item["url"] for item in self.items)

    @property
    def failures(self):
        return {failure.url: failure for _, failure in self.records.failures.listed()}

    def retry(self):
        return self.records.failures.retry([key for key, _ in self.records.failures.listed()])
