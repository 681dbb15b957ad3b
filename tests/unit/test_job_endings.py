import pytest

from fleet.jobs.status import JobStatus, figures_in_log, status_in_log


@pytest.mark.parametrize(
    ("log", "state"),
    [
        ("[scrapy] WARNING: The level hides a clean close", "ended"),
        ("[scrapy.crawler] INFO: Received SIGTERM twice, forcing unclean shutdown", "stopped"),
        ("[scrapy.core.engine] INFO: Spider closed (memusage_exceeded)", "crashed"),
        ('[twisted] CRITICAL: \nTraceback:\n  File "a.py", line 1\nKeyError: 1', "crashed"),
    ],
)
def test_a_foreign_job_is_judged_only_by_what_its_log_shows(log, state):
    assert status_in_log(f"2026-01-01 10:00:00 {log}\n", JobStatus("ended")).state == state
    assert figures_in_log(log) is None
