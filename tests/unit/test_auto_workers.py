from dataclasses import replace

import pytest

from fleet.inventory import load_inventory
from fleet.jobs.workers import HostView
from fleet.scrapyd import ListedJob
from fleet.store.project.jobs import Capacity
from fleet.worker.host import cpu_limits
from tests.support.scenes import HOST, job, scene, with_snapshot, with_view


@pytest.mark.parametrize(
    ("capacity", "own", "others", "room"),
    [
        (None, 0, 0, 1),
        (Capacity(cores=4, slots=16), 0, 3, 4),
        (Capacity(cores=4, slots=5), 1, 2, 3),
        (Capacity(cores=4, slots=2), 0, 2, 1),
        (Capacity(cores=4, slots=4), 4, 2, 4),  # The others wait.
        (Capacity(cores=2, slots=8), 4, 0, 2),
    ],
)
def test_a_worker_per_core_within_the_free_slots(capacity, own, others, room):
    state = auto(*[job()] * own)
    theirs = [ListedJob(id=str(n), project="q", spider="s", state="pending") for n in range(others)]
    hosts = {"a": HostView(state.snapshot.hosts["a"].jobs + theirs)}
    state = with_snapshot(state, hosts=hosts, capacities={"a": capacity} if capacity else {})
    assert state.views["s"].wanted_on(HOST) == room


def auto(*jobs):
    state = scene(*jobs)
    return with_view(state, desired=replace(state.views["s"].desired, auto_hosts=["a"]))


def test_the_supervisor_fills_a_host_once_its_first_worker_has_reported():
    assert auto(job()).repairs == []
    reported = with_snapshot(auto(job()), capacities={"a": Capacity(cores=4, slots=16)})
    assert [len(repair.change.start) for repair in reported.repairs] == [3]


@pytest.mark.parametrize(
    ("cgroups", "files", "limits"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, [1.5]),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "300000 100000"}, [3]),
        ("3:cpu:/docker/1", {"cpu/cpu.cfs_quota_us": "200", "cpu/cpu.cfs_period_us": "100"}, [2]),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, []),
    ],
)
def test_cpu_limits_of_containers_and_units(tmp_path, cgroups, files, limits):
    assert list(cpu_limits(tmp_path)) == []
    texts = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (texts | {"proc/self/cgroup": cgroups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert list(cpu_limits(tmp_path)) == limits


def test_the_inventory_takes_auto_in_any_letter_case(tmp_path):
    (file := tmp_path / "inventory.toml").write_text(
        "project.name = 'p'\nredis.url = 'redis://127.0.0.1'\ndefaults.workers = 'Auto'\n"
        "hosts.a.url = 'http://127.0.0.1:1'\nhosts.b = { url = 'http://127.0.0.1:2', workers = 3 }"
    )
    assert [host.workers for host in load_inventory(file).hosts] == ["auto", 3]
