import inspect
import json
import keyword
import pickle
import subprocess
import sys

import click
import pytest

import fleet as package
from fleet import Exit, Fleet, FleetError, StoreError, UsageError, Waited
from fleet.cli.main import COMMANDS, cli
from fleet.crawls.seeding import SeedingInterruptedError, SeedingStoppedError
from fleet.jobs.launch import WorkerDiedError
from fleet.local.servers import free_port
from fleet.scrapyd import HostError, NoAnswerError, RejectedError

NOT_ON_A_FLEET = {"init", "completion", "local", "demo"}
PROGRAMS = {"supervise", "dashboard"}
ONLY_FOR_DISPLAY = {"inventory", "as_json", "by_worker", "show_all", "watch", "interval", "strict"}


@pytest.fixture
def fleet(tmp_path):
    """Nothing listens at its addresses."""
    (tmp_path / "inventory.toml").write_text(
        f'[project]\nname = "p"\n[redis]\nurl = "redis://127.0.0.1:{free_port()}"\n'
        f'[hosts.a]\nurl = "http://127.0.0.1:{free_port()}"\n'
    )
    return Fleet.load(str(tmp_path / "inventory.toml"))


@pytest.mark.parametrize("name", sorted(COMMANDS.keys() - NOT_ON_A_FLEET - PROGRAMS))
def test_each_command_has_a_method_that_takes_its_flags(name):
    flags = {param.name for param in cli.get_command(click.Context(cli), name).params}
    method = getattr(Fleet, name + "_" * keyword.iskeyword(name))
    assert flags - ONLY_FOR_DISPLAY <= inspect.signature(method).parameters.keys()


@pytest.mark.parametrize(
    "name", ["start", "wait", "throttle", "seed", "items", "failed", "queue", "reset", "restart"]
)
def test_a_redis_that_is_down_is_a_fleet_error(fleet, name):
    with pytest.raises(StoreError, match="Cannot reach Redis") as error:
        getattr(fleet, name)("s")
    assert "[redis] url" in error.value.next_step


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("start", {"workers_per_host": -1}, "workers_per_host cannot be -1"),
        ("start", {"max_pages": "5"}, "max_pages cannot be '5'. Give a whole number"),
        ("start", {"timeout": 5}, "Add --wait"),
        ("start", {"hosts": "z"}, "has no host 'z'"),
        ("stop", {"hosts": []}, "No host was chosen"),
        ("start", {"args": ["a=b"]}, "Give a dict"),
        ("wait", {"timeout": float("nan")}, "timeout cannot be nan"),
        ("seed", {"format": "jsonlines"}, "Did you mean 'jsonl'?"),
        ("logs", {"level": "loud"}, "level cannot be 'loud'"),
        ("items", {"drain": True}, "--drain needs -o"),
    ],
)
def test_a_bad_argument_is_refused_before_anything_is_asked(fleet, name, options, message):
    with pytest.raises(UsageError) as error:
        getattr(fleet, name)("s", **options)
    assert message in str(error.value)


def test_an_unknown_argument_is_refused_with_its_name(fleet):
    with pytest.raises(TypeError, match=r"Fleet\.seed\(\) got an unexpected keyword .* 'url'"):
        fleet.seed("s", url="https://example.com/")


def test_the_command_line_has_the_defaults_and_ranges_of_the_api(fleet):
    [sample] = (p for p in cli.get_command(None, "queue").params if p.name == "sample")
    assert (sample.default, sample.type.min, sample.type.max) == (1000, 1, 10_000)
    with pytest.raises(UsageError, match="from 1 to 10,000"):
        fleet.queue("s", sample=0)
    assert inspect.signature(Fleet.logs).parameters["lines"].default == 50


def test_a_dry_run_gives_the_seeds(fleet, tmp_path):
    (tmp_path / "urls.txt").write_text("https://example.com/1\nhttps://example.com/1\n")
    preview = fleet.seed("s", files=tmp_path / "urls.txt", dry_run=True)
    assert (list(preview), preview.repeats) == (["https://example.com/1"], 1)


@pytest.mark.parametrize(
    "error",
    [
        UsageError("Cause.", "Step."),
        HostError("down", "Cause.", "Step."),
        NoAnswerError("timeout", "Cause."),
        RejectedError("No module named x"),
        WorkerDiedError("job", "cause.", "Step.", reported=True),
        SeedingStoppedError(SeedingInterruptedError("Interrupted."), 1, 2, 9, "Again."),
    ],
    ids=lambda error: type(error).__name__,
)
def test_errors_survive_pickling(error):
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))


def test_scrapyds_own_warning_is_not_taken_for_the_cause():
    error = RejectedError(
        "RunnerError: /lib/scrapyd/runner.py:6: UserWarning: pkg_resources is deprecated.\n"
        "  import pkg_resources\nThis host has no redis.\n"
    )
    assert str(error) == str(RejectedError("This host has no redis."))


def test_check_raises_for_a_wait_that_timed_out():
    assert Waited("s", "done").check().outcome == "done"
    with pytest.raises(FleetError, match="not done after 3 s: 7 left") as error:
        Waited("s", "timeout", 3, remaining=7).check()
    assert error.value.exit is Exit.TIMEOUT


def test_meta_keeps_its_json_types(fleet):
    [seed] = fleet.seed("s", urls="https://example.com/", meta={"proxy": False}, dry_run=True)
    assert json.loads(seed)["meta"] == {"proxy": False}


def test_a_used_fleet_and_its_results_can_go_to_another_process(fleet):
    status = fleet.status()
    assert status.to_dict()["hosts"][0]["error"] == str(status.hosts[0].error)
    assert pickle.loads(pickle.dumps(fleet)).hosts == fleet.hosts
    with pytest.raises(StoreError):
        status.check()


def test_every_exported_name_exists():
    assert [name for name in package.__all__ if not hasattr(package, name)] == []


def test_importing_the_command_line_leaves_the_slow_libraries_alone():
    code = (
        "import sys, fleet.cli.main, fleet.cli.commands.completion;"
        "print({'redis', 'requests', 'rich'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
