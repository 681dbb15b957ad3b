"""Keeps the import paths of earlier releases working, for the names that still exist."""

import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

# Each old module, and the modules that have its names now. All are inside `fleet`.
# These are part of the public interface, so they give no warning.
PUBLIC = {
    "operations.context": "api context listener",
    "operations.doctor": "doctor",
    "operations.ending": "jobs.stopping",
    "operations.failures": "operations.failed operations.retry",
    "operations.forget": "crawls.forgetting",
    "operations.init": "scaffold",
    "operations.items": "crawls.exporter",
    "operations.job_ids": "jobs.ids",
    "operations.logs": "jobs.logs",
    "operations.logs.errors": "jobs.logs.errors",
    "operations.logs.follow": "jobs.logs.follow",
    "operations.logs.records": "jobs.logs.records",
    "operations.logs.selection": "jobs.logs.selection",
    "operations.logs.tail": "jobs.logs.tail",
    "operations.queue": "crawls.queue",
    "operations.releases": "operations.undeploy operations.rollback",
    "operations.reset": "crawls.clearing",
    "operations.restart": "jobs.rollout",
    "operations.seed": "crawls.seeding",
    "operations.seed_target": "crawls.seed_target",
    "operations.supervisor": "supervisor",
    "operations.supervisor.events": "supervisor.events",
    "operations.supervisor.loop": "supervisor.loop",
    "operations.supervisor.schedules": "operations.schedules",
    "operations.supervisor.targets": "supervisor.targets",
}
MOVED = {
    "byte_order_marks": "",
    "inventory.table": "inventory.schema",
    "operations.activity": "dashboard.activity",
    "operations.certain_keys": "jobs.probe",
    "operations.crew": "jobs.reconciler",
    "operations.doctor.crawls": "doctor.crawls",
    "operations.doctor.diagnosis": "doctor.diagnosis",
    "operations.doctor.evidence": "doctor.evidence",
    "operations.doctor.exposure": "doctor.exposure",
    "operations.doctor.finding": "doctor.finding",
    "operations.doctor.hosts": "doctor.hosts",
    "operations.doctor.redis_server": "doctor.redis_server",
    "operations.doctor.seeds": "doctor.seeds",
    "operations.doctor.software": "doctor.software",
    "operations.doctor.source": "doctor.source",
    "operations.doctor.trials": "doctor.trials",
    "operations.dupefilters": "crawls.dupefilters",
    "operations.fanout": "fanout",
    "operations.init.draft": "scaffold.draft",
    "operations.init.expressions": "scaffold.expressions",
    "operations.init.redis_url": "scaffold.redis_url",
    "operations.init.settings": "scaffold.settings",
    "operations.init.targets": "scaffold.targets",
    "operations.init.template": "scaffold.template",
    "operations.init.variables": "scaffold.variables",
    "operations.init.write": "operations.init",
    "operations.items.export": "operations.items crawls.exporter",
    "operations.items.feeds": "crawls.items",
    "operations.items.finish_line": "crawls.watcher",
    "operations.items.source": "crawls.items",
    "operations.job_fate": "jobs.status",
    "operations.job_history": "jobs.history",
    "operations.keys": "jobs.probe crawls.crawl",
    "operations.launch": "jobs.launch",
    "operations.logs.reader": "jobs.logs.reader",
    "operations.naming": "naming",
    "operations.orders": "specs",
    "operations.prune": "releases.prune",
    "operations.queue_guard": "crawls.queue_guard",
    "operations.queued_request": "crawls.queued_request",
    "operations.recovery": "crawls.crawl",
    "operations.redis_access": "redis_access",
    "operations.restart.checks": "jobs.rollout",
    "operations.restart.former_orders": "jobs.rollout",
    "operations.restart.model": "operations.restart jobs.rollout",
    "operations.restart.probation": "jobs.canary",
    "operations.restart.rollout": "operations.restart",
    "operations.restart.swap": "jobs.rollout",
    "operations.roll_call": "crawls.snapshot",
    "operations.spider_status": "crawls.status",
    "operations.supervisor.acting": "supervisor.acting",
    "operations.supervisor.alerts": "supervisor.alerts",
    "operations.supervisor.delivery": "supervisor.delivery",
    "operations.supervisor.health": "supervisor.health",
    "operations.supervisor.outage": "supervisor.outage",
    "operations.supervisor.repairs": "supervisor.repairs",
    "operations.supervisor.runs": "supervisor.runs",
    "operations.supervisor.scene": "supervisor.state",
    "operations.supervisor.staffing": "supervisor.vacancies",
    "operations.supervisor.timetable": "supervisor.timetable",
    "operations.survey": "crawls.snapshot",
    "operations.verdict": "crawls.crawl",
    "operations.warnings": "crawls.warnings",
    "store.clearing": "store.crawl.clearing",
    "store.connection": "store.client.connection",
    "store.crawl": "store.crawl.records",
    "store.crawl_script": "store.crawl.script",
    "store.dupefilters": "store.crawl.dupefilters",
    "store.failures": "store.crawl.failures",
    "store.history": "store.crawl.history",
    "store.items": "store.crawl.items",
    "store.jobs": "store.project.jobs",
    "store.kvrocks": "store.client.kvrocks",
    "store.lease": "store.crawl.lease",
    "store.pacing": "store.crawl.rate_limits",
    "store.peek": "store.crawl.peek",
    "store.releases": "store.project.releases",
    "store.routing": "store.client.routing",
    "store.scripts": "store.client.scripts",
    "store.seats": "store.project.slots",
    "store.seeding": "store.crawl.seeding",
    "store.spiders": "store.project.spiders",
    "store.supervision": "store.project.supervision",
    "store.topology": "store.client.topology",
    "worker.bootstrap": "worker.startup.bootstrap",
    "worker.connection": "worker.startup.connection",
    "worker.guarantees": "worker.probe.guarantees",
    "worker.hash_tags": "worker.startup.hash_tags",
    "worker.hooks": "worker.startup.crawler",
    "worker.internals": "worker.compat worker.compat.engine worker.compat.downloader worker.compat.scraper",
    "worker.introspection": "worker.compat.introspection",
    "worker.meter": "worker.extensions.crawl_metrics",
    "worker.outage": "worker.startup.load_job",
    "worker.profile": "worker.probe.spider_info",
    "worker.proxy": "worker.extensions.proxy",
    "worker.runtime.backlog": "worker.runtime.prefetch",
    "worker.runtime.courier": "worker.runtime.syncer supervisor.delivery",
    "worker.runtime.gate": "worker.runtime.rate_limiter",
    "worker.runtime.incoming": "worker.runtime.dispatcher redis_access",
    "worker.runtime.items": "worker.compat.redis_pipeline",
    "worker.runtime.ledger": "worker.runtime.claims",
    "worker.runtime.places": "worker.runtime.slots",
    "worker.seed_format": "worker.probe.spider_info",
    "worker.vitals": "worker.system_metrics",
}
_RENAMED = {"Operator": "Listener"}
_HOMES = {
    f"fleet.{old}": [f"fleet.{home}" for home in homes.split()]
    for old, homes in (PUBLIC | MOVED).items()
}


class _ForwardingModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        current = _RENAMED.get(name, name)
        for home in () if name.startswith("__") else _HOMES[self.__name__]:
            if hasattr(module := import_module(home), current):
                return getattr(module, current)
        raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        # Importing the old `operations.items.export` must not replace the function of that name.
        if not (isinstance(value, _ForwardingModule) and name in vars(self)):
            super().__setattr__(name, value)


class _Loader(SourceFileLoader):
    """Without a path, it loads an empty module."""

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _ForwardingModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        if self.path:
            super().exec_module(module)
        elif self.name.removeprefix("fleet.") in MOVED:
            message = f"{self.name} has moved to {' and '.join(_HOMES[self.name])}."
            warnings.warn(message, DeprecationWarning, stacklevel=2)


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _HOMES:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None or spec.origin is None:  # A leftover __pycache__ looks like a package.
            spec = ModuleSpec(name, None)
        spec.loader = _Loader(name, spec.origin or "")
        if any(old.startswith(f"{name}.") for old in _HOMES):
            spec.submodule_search_locations = spec.submodule_search_locations or []
        return spec


def install() -> None:
    sys.meta_path.insert(0, _Finder())
