"""Programs written against a release must keep working."""

import ast
import importlib
import inspect
import subprocess
import sys

import pytest

from fleet import Fleet, Listener, moved
from tests.support.released import Released

# By module, the names that were offered to programs, without those that a package's __all__ has.
OFFERED = {
    "context": "Fleet Operator",
    "deploy": "Deployed deploy preview_deploy",
    "ending": "STOP_SECONDS",
    "failures": "Failed Retried failed retry",
    "forget": "Forgotten forget",
    "job_ids": "short_id",
    "jobs": "Job Jobs list_jobs",
    "logs.errors": "ErrorGroup group_errors",
    "logs.follow": "follow",
    "logs.records": "Filter LEVELS Record",
    "logs.selection": "Query Selection",
    "logs.tail": "tail",
    "queue": "KeyUse QueueReport QueuedRequest look_at_queue",
    "releases": "ReleaseList ReleaseRow Undeployed list_releases rollback undeploy",
    "reset": "ALL_PARTS DEFAULT_PARTS Reset reset",
    "seed": "Seeded seed",
    "seed_target": "as_json",
    "start": "StartOptions Started start",
    "status": "status watch",
    "stop": "Stopped stop",
    "supervisor.events": "Event",
    "supervisor.loop": "Supervisor",
    "supervisor.schedules": "ScheduleList list_schedules",
    "supervisor.targets": "try_targets",
    "throttle": "Throttled throttle",
    "wait": "Waited wait",
}
PACKAGES = (
    "dashboard egg export inventory local scrapyd seeds "
    "operations.doctor operations.init operations.items operations.restart"
)
SIGNATURES = f"""
import importlib, inspect
offered = {{f"operations.{{m}}": names.split() for m, names in {OFFERED!r}.items()}}
for package in {PACKAGES!r}.split():
    offered[package] = importlib.import_module(f"fleet.{{package}}").__all__
def parameters(value):
    try:
        return [(p.name, p.kind.name) for p in inspect.signature(value).parameters.values()]
    except (TypeError, ValueError):
        return []
print({{
    (module, name): parameters(getattr(importlib.import_module(f"fleet.{{module}}"), name))
    for module, names in offered.items()
    for name in names
}})
"""


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return Released(tmp_path_factory.mktemp("released"))


def test_offered_names_keep_their_paths_and_parameters_without_a_warning(released):
    signatures = ast.literal_eval(released.python("-c", SIGNATURES))
    assert len(signatures) > 100
    for (module, name), before in signatures.items():
        assert f"fleet.{module}" not in moved.DEPRECATED
        value = getattr(importlib.import_module(f"fleet.{module}"), name)
        if before:
            now = [(p.name, p.kind.name) for p in inspect.signature(value).parameters.values()]
            assert now[: len(before)] == before, (module, name)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_every_released_module_still_imports(released):
    for module in set(released.modules) - {"fleet.__main__", "fleet.worker.entry"}:  # These run.
        importlib.import_module(module)
    for homes in moved.HOMES.values():
        assert all(importlib.import_module(home).__file__ for home in homes)
    from fleet.operations.context import Operator

    from fleet.api import Fleet as OldFleet
    from fleet.operations.items import export

    starred = {}
    exec("from fleet.operations.context import *", starred)
    assert (starred["Fleet"], starred["Operator"]) == (Fleet, Listener)
    assert (OldFleet, Operator, inspect.isfunction(export)) == (Fleet, Listener, True)


def test_a_module_that_moved_warns_of_its_new_place():
    code = "from fleet.operations.fanout import fan_out; print(fan_out.__module__)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout == "fleet.fanout\n"
    assert "DeprecationWarning: fleet.operations.fanout has moved to fleet.fanout." in done.stderr
