from fleet.control.controller import plan_change
from fleet.jobs.workers import Worker
from tests.support.scenes import CURRENT, HOST, OLD, job, scene, with_snapshot


def plan(*workers, wanted, **options):
    view = with_snapshot(scene(wanted=wanted), workers=list(workers)).views["s"]
    change = plan_change(view, HOST, **options)
    return [w.job for w in change.keep], [w.job for w in change.stop], len(change.start)


def worker(job_id, state="running", host="a"):
    return Worker(job_id, "s", host, state, None)


NEW, OLDER, FOREIGN = f"{CURRENT}-1", f"{OLD}-1", "by-hand"


def test_missing_workers_are_started_and_other_hosts_do_not_count():
    assert plan(worker(NEW), worker(OLDER, host="b"), wanted=3) == ([NEW], [], 2)


def test_pending_and_older_workers_are_the_first_to_go():
    waiting = f"{CURRENT}-2"
    workers = worker(waiting, "pending"), worker(OLDER), worker(NEW)
    assert plan(*workers, wanted=2) == ([NEW, OLDER], [waiting], 0)
    assert plan(*workers, wanted=1) == ([NEW], [OLDER, waiting], 0)


def test_a_job_that_fleet_did_not_deploy_counts_and_is_never_stopped():
    assert plan(worker(NEW), worker(FOREIGN), wanted=1) == ([FOREIGN], [NEW], 0)
    assert plan(worker(FOREIGN), wanted=0) == ([], [], 0)


def test_a_replaced_worker_is_stopped_and_its_slot_refilled():
    assert plan(worker(OLDER), worker(NEW), wanted=2, replacing=[OLDER]) == ([NEW], [OLDER], 1)


def test_an_ended_job_fills_its_slot_unless_it_is_to_be_replaced():
    assert plan(wanted=2, occupied=["done", "crashed"], replacing=["crashed"]) == ([], [], 1)


def test_a_worker_that_is_closing_leaves_a_vacancy():
    [closing] = scene(job(phase="closing")).snapshot.workers
    assert plan(closing, wanted=1) == ([], [], 1)
