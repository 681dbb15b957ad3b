"""Keeps the import paths of earlier releases working, for the names that still exist."""

import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

# Each old module inside `fleet`, and the modules that have its names now. A * stands for each
# name in the braces. These first ones were offered to programs, so they give no warning.
_OFFERED = {
    "operations.context": "api context listener",
    "operations.ending": "jobs.stopping",
    "operations.failures": "operations.failed operations.retry crawls.failures",
    "operations.forget": "crawls.forgetting",
    "operations.init": "scaffold",
    "operations.items": "crawls.exporter",
    "operations.job_ids": "jobs.ids",
    "operations.logs": "jobs.logs",
    "operations.logs.{errors,follow,records,selection,tail}": "jobs.logs.*",
    "operations.releases": "operations.undeploy operations.rollback",
    "operations.reset": "crawls.clearing",
    "operations.restart": "jobs.rollout",
    "operations.seed": "crawls.seeding",
    "operations.supervisor.schedules": "operations.schedules",
    "operations.supervisor.{events,loop,targets}": "supervisor.*",
    "operations.{doctor,supervisor}": "*",
    "operations.{queue,seed_target}": "crawls.*",
}
_INTERNAL = {
    "byte_order_marks": "",
    "export.plain_json": "export.records",
    "inventory.table": "inventory.schema",
    "local.plan": "local.specs",
    "operations.activity": "dashboard.activity",
    "operations.certain_keys": "jobs.probe",
    "operations.crew": "jobs.reconciler",
    "operations.doctor.{crawls,diagnosis,evidence,exposure,finding,hosts,redis_server}": "doctor.*",
    "operations.doctor.{seeds,software,source,trials}": "doctor.*",
    "operations.init.variables": "scaffold.variables",
    "operations.init.write": "operations.init scaffold.files",
    "operations.init.{draft,expressions,redis_url,settings,targets,template}": "scaffold.*",
    "operations.items.export": "operations.items crawls.exporter",
    "operations.items.feeds": "crawls.items",
    "operations.items.finish_line": "crawls.watcher",
    "operations.items.source": "crawls.items",
    "operations.job_fate": "jobs.status",
    "operations.job_history": "jobs.history",
    "operations.keys": "jobs.probe crawls.crawl",
    "operations.launch": "jobs.launch",
    "operations.logs.reader": "jobs.logs.reader",
    "operations.orders": "specs",
    "operations.prune": "releases.prune",
    "operations.recovery": "crawls.crawl",
    "operations.restart.checks": "jobs.rollout",
    "operations.restart.former_orders": "jobs.rollout",
    "operations.restart.model": "operations.restart jobs.rollout",
    "operations.restart.probation": "jobs.canary",
    "operations.restart.rollout": "operations.restart",
    "operations.restart.swap": "jobs.rollout",
    "operations.roll_call": "crawls.snapshot",
    "operations.spider_status": "crawls.status",
    "operations.supervisor.runs": "supervisor.scheduled",
    "operations.supervisor.scene": "supervisor.state",
    "operations.supervisor.staffing": "supervisor.vacancies",
    "operations.supervisor.timetable": "supervisor.timetable",
    "operations.supervisor.{acting,alerts,delivery,health,outage,repairs}": "supervisor.*",
    "operations.survey": "crawls.snapshot",
    "operations.verdict": "crawls.crawl",
    "operations.{dupefilters,queue_guard,queued_request,warnings}": "crawls.*",
    "operations.{fanout,naming,redis_access}": "*",
    "seeds.shape": "seeds.encode",
    "store.crawl": "store.crawl.records",
    "store.crawl_script": "store.crawl.script",
    "store.lease": "store.crawl.lease store.crawl.results",
    "store.pacing": "store.crawl.rate_limits",
    "store.seats": "store.project.slots",
    "store.{clearing,dupefilters,failures,history,items,peek,seeding}": "store.crawl.*",
    "store.{connection,kvrocks,routing,scripts,topology}": "store.client.*",
    "store.{jobs,releases,spiders,supervision}": "store.project.*",
    "worker.guarantees": "worker.probe.guarantees",
    "worker.hooks": "worker.startup.crawler",
    "worker.internals": "worker.compat.engine worker.compat.downloader worker.compat.scraper",
    "worker.introspection": "worker.compat.introspection",
    "worker.meter": "worker.extensions.crawl_metrics",
    "worker.outage": "worker.startup.load_job",
    "worker.profile": "worker.probe.spider_info",
    "worker.proxy": "worker.extensions.proxy",
    "worker.runtime.backlog": "worker.runtime.prefetch",
    "worker.runtime.courier": "worker.runtime.syncer",
    "worker.runtime.gate": "worker.runtime.rate_limiter",
    "worker.runtime.incoming": "worker.runtime.dispatcher",
    "worker.runtime.items": "worker.compat.redis_pipeline",
    "worker.runtime.ledger": "worker.runtime.claims",
    "worker.runtime.places": "worker.runtime.slots",
    "worker.seed_format": "worker.probe.spider_info",
    "worker.vitals": "worker.system_metrics",
    "worker.{bootstrap,connection,hash_tags}": "worker.startup.*",
}
_RENAMED = {"Operator": "Listener"}


def _expand(table: dict[str, str]) -> dict[str, list[str]]:
    return {
        f"fleet.{stem}{name}": [f"fleet.{home}".replace("*", name) for home in homes.split()]
        for old, homes in table.items()
        for stem, _, names in [old.rstrip("}").partition("{")]
        for name in names.split(",")
    }


DEPRECATED = _expand(_INTERNAL)
HOMES = _expand(_OFFERED) | DEPRECATED


class _ForwardingModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name == "__all__":  # For `import *`.
            modules = [self, *map(import_module, HOMES[self.__name__])]
            names = {name for module in modules for name in vars(module) if name[0] != "_"}
            return [*names, *(old for old, new in _RENAMED.items() if new in names)]
        current = _RENAMED.get(name, name)
        for home in () if name.startswith("__") else HOMES[self.__name__]:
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
        elif self.name in DEPRECATED:
            homes = " and ".join(HOMES[self.name])
            message = f"{self.name} has moved to {homes}." if homes else f"{self.name} is gone."
            warnings.warn(message, DeprecationWarning, stacklevel=2)


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in HOMES:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None or spec.origin is None:  # A leftover __pycache__ looks like a package.
            spec = ModuleSpec(name, None)
        spec.loader = _Loader(name, spec.origin or "")
        if any(old.startswith(f"{name}.") for old in HOMES):
            spec.submodule_search_locations = spec.submodule_search_locations or []
        return spec


def install() -> None:
    sys.meta_path.insert(0, _Finder())
