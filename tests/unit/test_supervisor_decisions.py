from dataclasses import replace
from datetime import datetime

import pytest

from fleet.errors import UsageError
from fleet.inventory import Schedule
from fleet.store.crawl.politeness import Rest
from fleet.store.project.jobs import Backoff, Rejection
from fleet.store.project.supervision import Memory, ScheduleState
from fleet.supervisor.alerts import review
from fleet.supervisor.schedules import next_state
from tests.support.scenes import CURRENT, DONE, NOW, OLD, job, scene, with_snapshot, with_view
from tests.unit.test_inventory import CLEAN, load

FIRST = f"{CURRENT}-0"
KILLED = job("finished", silent=20)
FINISHED = job("finished", close_reason="finished")
CANCELLED = job("finished", close_reason="shutdown")
FORGOTTEN = job(None, close_reason="shutdown")
HUNG = job(quiet_seconds=300, in_flight=1)
SUSPECTED = Memory(since={f"stuck:{FIRST}": NOW - 60})

OWED = {
    "alive": (scene(job()), 0),
    "killed": (scene(KILLED), 1),
    "killed while idle": (scene(KILLED, counts=DONE), 1),
    "out of memory": (scene(job("finished", close_reason="memusage_exceeded")), 1),
    "lost with its host": (scene(job(None, silent=60)), 1),
    "rebooted": (scene(FORGOTTEN, memory=Memory(watched=[FIRST])), 1),
    "never started": (scene(wanted=2), 2),
    "not taken by Scrapyd": (scene(job(None, "withdrawn", close_reason="shutdown")), 1),
    "host still down": (scene(KILLED, down=True), 0),
    "stop": (scene(KILLED, started=False), 0),
    "stop --job --force": (scene(job("finished", "kill"), job(), wanted=2), 0),
    "one stopped and one crashed": (scene(CANCELLED, KILLED, job(), wanted=3), 1),
    "cancelled": (scene(CANCELLED, memory=Memory(watched=[FIRST])), 0),
    "cancelled and forgotten": (scene(FORGOTTEN), 0),
    "closing": (scene(job(phase="closing")), 0),
    "CloseSpider": (scene(job("finished", close_reason="banned")), 0),
    "the others have finished": (scene(FINISHED, wanted=2), 0),
    "crashed, and the others did it all": (scene(FINISHED, KILLED, wanted=2, counts=DONE), 0),
    "crashed with work left": (scene(FINISHED, KILLED, wanted=2), 1),
    "was to close": (scene(KILLED, counts=DONE | {"closes_when_done": True}), 0),
    "page limit": (scene(KILLED, counts={"pages": 5, "page_limit": 5}), 0),
    "hung": (scene(HUNG, memory=SUSPECTED), 1),
    "frozen": (scene(job(silent=300), memory=SUSPECTED), 1),
    "silent at the first look": (scene(job(silent=300)), 0),
    "a slow download": (scene(job(quiet_seconds=180, in_flight=1), memory=SUSPECTED), 0),
    "nothing to claim": (scene(job(quiet_seconds=300), counts=DONE, memory=SUSPECTED), 0),
    "Redis is full": (scene(job(quiet_seconds=300, waiting_for="full"), memory=SUSPECTED), 0),
    "cut off from Redis": (scene(job(silent=300), memory=SUSPECTED, cut_off={FIRST}), 0),
}


@pytest.mark.parametrize("case", OWED)
def test_workers_owed(case):
    seen, count = OWED[case]
    assert sum(len(repair.change.start) for repair in seen.repairs) == count


@pytest.mark.parametrize(
    ("release", "attempts", "ago", "when"),
    [
        (CURRENT, 1, 9, "later"),
        (CURRENT, 1, 10, "now"),
        (CURRENT, 4, 79, "later"),
        (CURRENT, 5, 200, "never"),
        (CURRENT, 5, 400, "now"),  # That worker did well for a while.
        (OLD, 5, 1, "now"),
    ],
)
def test_back_off(release, attempts, ago, when):
    seen = scene(KILLED, backoffs={"a": Backoff(release, attempts, NOW - ago)})
    assert [repair.when(seen.snapshot) for repair in seen.repairs] == [when]


def test_a_repair_that_is_only_planned_is_not_counted(monkeypatch):
    """Another spider's may fail first on that host. Counting would need Redis, which this lacks."""
    monkeypatch.setattr("fleet.crawls.crawl.Crawl.recover_work", lambda *_: None)
    tried = Backoff(CURRENT, 1, NOW - 10)
    [change] = scene(KILLED, backoffs={"a": tried}).crawls["s"].place()
    assert change.tried == tried


def test_which_release_goes_where():
    def planned(*jobs, **options):
        return [(r.release, not r.change) for r in scene(*jobs, has=[OLD], **options).repairs]

    assert planned(KILLED) == [(CURRENT, True)]
    assert planned(KILLED, rejections={"s": Rejection(CURRENT, OLD)}) == [(OLD, False)]
    assert planned(started=False) == []
    assert planned(started=False, memory=Memory(away=["a"])) == [(CURRENT, True)]


def told(*scenes, patience=10):
    """The events at each of these looks, which are 10 s apart."""
    memory, events = Memory(), []
    for number, state in enumerate(scenes):
        state = with_snapshot(state, now=NOW + 10 * number)
        memory, alerts = review(replace(state, memory=memory), patience)
        events.append(" ".join(alert.check for alert in alerts))
    return events


def test_a_host_is_told_of_once_and_a_blip_never():
    up, down = scene(job()), scene(down=True)
    assert told(down, up, down, down, down, up, up) == ["", "", "", "host_down", "", "host_up", ""]


def test_a_stall_is_told_again_only_after_progress():
    hung, moved = scene(HUNG), scene(HUNG, counts={"finished": 1})
    assert told(hung, hung, scene(job()), hung, hung, moved) == [
        "",
        "stalled",
        *[""] * 3,
        "stalled",
    ]
    assert told(scene(job(waiting_for="Redis is full")), patience=0) == [""]


def test_each_crawl_finishes_once():
    done, again = scene(job(), counts=DONE), scene(job(), counts=DONE, crawl_ids={"s": "next"})
    assert told(scene(job()), done, done, again) == ["", "finished", "", "finished"]
    stopped = scene(started=False, counts=DONE)
    assert (told(stopped), told(scene(job()), stopped)) == ([""], ["", "finished"])


def test_failures_are_judged_by_the_latest_pages():
    figures = [(9, 0), (1000, 990), (1100, 1000), (1200, 1060), (1300, 1070), (1400, 1170)]
    looks = [scene(job(), counts={"pages": p, "succeeded": s}) for p, s in [*figures, (1500, 1170)]]
    assert told(*looks) == ["", "", "failing", "", "", "", "failing"]
    assert told(scene(job(), counts=DONE | {"succeeded": 0})) == ["failing finished"]


def test_what_release_4c110f4_has_told_is_not_told_again():
    rest = Rest("a.test", None, None, "outage", "HTTP 503", NOW - 20, NOW + 5)
    said = {
        "host:a": "down",
        "stalled:s": "first 9",
        "site_down:s": "b.test/None/None\na.test/None/None",
        "finished:s": "first 9",
        "failing:s": "first",
        "loop:s/a": f"{CURRENT} {NOW - 1}",
    }
    for state in (
        scene(down=True),
        with_view(scene(HUNG, counts={"finished": 9}), resting=1, rests=[rest]),
        scene(job(), counts=DONE | {"succeeded": 0}),
        scene(KILLED, backoffs={"a": Backoff(CURRENT, 5, NOW - 1)}),
    ):
        assert review(state, 0)[1]
        _, alerts = review(replace(state, memory=Memory(said=said)), 0)
        assert {alert.check for alert in alerts} <= {"host_up"}


def test_a_site_that_rests_under_runs_is_told_of_once_for_them_all():
    rest, idle = Rest("a.test", None, None, "outage", "HTTP 503", NOW - 20, NOW + 5), scene()

    def runs(*views):
        return replace(idle, running=list(views), with_runs=frozenset(["s"]))

    beginning = idle.views["s"]
    resting = replace(beginning, resting=1, rests=[rest])
    at_work = scene(counts={"succeeded": 1}).views["s"]
    down, between = runs(resting, resting), [runs(), runs(beginning)]
    assert told(down, *between, down) == ["site_down", "", "", ""]
    assert (
        told(down, runs(at_work), down) == told(down, idle, down) == ["site_down", "", "site_down"]
    )


def test_a_cancelled_job_stays_cancelled_when_scrapyd_forgets_it():
    memory = Memory()
    for seen in (job(), CANCELLED):
        memory, _ = review(scene(seen, memory=memory), 0)
    assert scene(FORGOTTEN, memory=memory).repairs == []


def at(text):
    return datetime.fromisoformat(text).timestamp()


def decide(through, now, *jobs, cron="30 2 * * *", **options):
    schedule = Schedule("n", "s", cron, "Europe/Berlin")
    marks = {"n": ScheduleState(rule=schedule.rule, through=at(through))}
    seen = scene(*jobs, **{"started": bool(jobs)} | options, schedules=marks, now=at(now))
    mark = next_state(schedule, seen)
    return mark and (mark.outcome, schedule.local(mark.due)[5:])


def test_late_runs_and_clock_changes():
    on_time = ("claimed", "01-05T02:30:00+01:00")
    assert decide("2027-01-04T12:00+01", "2027-01-05T02:29+01") is None
    assert decide("2027-01-01T12:00+01", "2027-01-05T03:29+01") == on_time
    assert decide("2027-01-04T12:00+01", "2027-01-05T03:31+01") == ("missed", on_time[1])
    assert decide("2027-01-05T02:30+01", "2027-01-04T02:31+01") is None
    assert decide("2027-03-27T12:00+01", "2027-03-28T03:00+02")[1] == "03-28T03:00:00+02:00"
    assert decide("2027-10-30T12:00+02", "2027-10-31T02:30+02")[1] == "10-31T02:30:00+02:00"
    assert decide("2027-10-31T02:10+01", "2027-10-31T02:31+01") is None
    assert decide("2027-10-31T02:30+02", "2027-10-31T02:31+01", cron="30 * * * *")[0] == "claimed"


def test_a_run_waits_for_a_host_and_is_skipped_while_the_last_goes_on():
    times = ("2027-01-04T12:00+01", "2027-01-05T02:30+01")
    assert decide(*times, down=True) is None
    assert decide(*times, job())[0] == decide(*times, KILLED)[0] == "skipped"
    assert decide(*times, job(), counts=DONE)[0] == decide(*times, CANCELLED)[0] == "claimed"
    new = next_state(Schedule("n", "s", "* * * * *"), scene())
    assert (new.through, new.outcome) == (NOW, None)


@pytest.mark.parametrize("step", ["claimed", "prepared"])
def test_an_interrupted_run_is_finished_only_within_catch_up(step):
    schedule = Schedule("n", "s", "30 2 * * *")

    def after(seconds):
        mark = ScheduleState(
            rule=schedule.rule, through=NOW - seconds, due=NOW - seconds, outcome=step
        )
        return next_state(schedule, scene(started=False, schedules={"n": mark})).outcome

    assert (after(3599), after(3601)) == (step, "failed")


SUPERVISED = f"""{CLEAN}
[schedules.n]
spider = "s"
cron = "@daily"
timezone = "Europe/Berlin"
[alerts.x]
webhook = "https://hooks.example/services/T0kenT0kenT0kenT0ken"
"""


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("@daily", "61 * * * *", "schedules.n.cron is not a cron expression (bad minute)"),
        ("@daily", "0 0 */31 2 1#2", "never comes due"),
        ("Berlin", "Berln", "Did you mean 'Europe/Berlin'?"),
        ("Europe/Berlin", "../x", "is not a known time zone"),
        ('spider = "s"', 'spider = "s"\ngroups = "ue"', "groups names 'ue'"),
        ('spider = "s"', 'spider = "s"\nargs = { token = "T0ken" }', "is a secret"),
        ("https://hooks", "hooks", "alerts.x.webhook is not a URL"),
        ("[alerts.x]", "[alerts.x]\napprise = 'json://x'", "only one"),
        ("[alerts.x]", "[alerts.x]\nevents = ['finish']", "Did you mean 'finished'?"),
        ("[alerts.x]", "[supervisor]\nmax_failure_rate = 50\n[alerts.x]", "from 0 to 1"),
    ],
)
def test_a_mistake_in_the_inventory_is_named(tmp_path, old, new, message):
    with pytest.raises(UsageError) as error:
        load(tmp_path, SUPERVISED.replace(old, new))
    assert message in str(error.value)
    assert "T0ken" not in str(error.value)


def test_a_target_is_a_secret(tmp_path):
    inventory = load(tmp_path, SUPERVISED)
    url = inventory.alerts["x"].url
    assert inventory.redact(f"{url} /services/{url[-20:]}") == "*** /services/***"
    assert "T0ken" not in repr(inventory)
