"""One `fleet run`, detached, and what its workers have left in Redis."""

import json

from fleet.store import Store
from fleet.store.project.spiders import Keys


class Run:
    def __init__(self, rig, spider, *options, settings=None, **args):
        options += tuple(f"--arg={name}={value}" for name, value in args.items())
        options += tuple(f"--set={name}={value}" for name, value in (settings or {}).items())
        [self.result] = rig.json("run", spider, "--detach", *options)["runs"]
        self.rig, self.id, self.store = rig, self.result["id"], Store(rig.redis, rig.name)
        self.look_at(1)

    def look_at(self, attempt):
        self.crawl = self.store.runs.get([self.id])[self.id].crawl_of(attempt)
        self.names = self.store.names.crawl(self.crawl)
        self.records = self.store.crawl(self.crawl, Keys.of_run(self.names))

    def start(self):
        """For a test that acts while it goes on. A run starts only while someone waits for it."""
        self.rig.spawn("wait", "--run", self.id)
        return self

    def wait(self, exit=0):
        self.rig.run("wait", "--run", self.id, "--timeout=120", exit=exit)
        [self.result] = self.rig.json("runs", "--run", self.id, exit=None)["runs"]
        return self.records.measure()

    def retry(self):
        self.rig.run("retry", "--run", self.id)

    @property
    def heartbeat(self):
        """Of its latest job."""
        jobs = [job for job in self.store.jobs.history().values() if job.crawl == self.crawl]
        return jobs[-1].heartbeat

    @property
    def info(self):
        return self.store.runs.info(self.crawl)

    @property
    def items(self):
        return [json.loads(item) for item in self.rig.redis.lrange(self.names.items, 0, -1)]

    @property
    def crawled(self):
        return sorted(item["url"] for item in self.items)

    @property
    def failures(self):
        return {failure.url: failure for _, failure in self.records.failures.listed()}
