"""Which findings a crawl has, and where they are shown."""

import re
from dataclasses import replace

import pytest

from fleet.control.lasting import Lasting
from fleet.findings import crawl
from fleet.findings.table import Shown, of_crawl
from fleet.runs.report import shown_findings, with_findings
from fleet.store.crawl.failures import RedirectEnd
from fleet.store.crawl.history import WorkerTotals
from fleet.store.crawl.lines import Hold
from fleet.store.project.runs import Run
from fleet.store.project.spiders import Keys
from tests.support.scenes import CURRENT, DONE, NOTHING, job, scene

KILLED = job("finished", silent=20)
RUN = Run("1a2b3c4d", "s", 0, outcome="running", attempts=1, release=CURRENT)


def view_of(*jobs, counts=(), info=(), run=None, **options):
    counts = {"redirect_ends": [], **dict(counts)}
    view = scene(*jobs, counts=counts, **options).views["s"]
    info = replace(view.info, **{"keys": Keys.default("s"), **dict(info)})
    return replace(view, crawl=replace(view.crawl, info=info, run=run))


def codes(view, where):
    return [(finding.severity, finding.check) for finding in of_crawl(view, where)]


def test_crashes_are_told_in_the_same_words_everywhere():
    view = view_of(KILLED, KILLED)
    [finding] = of_crawl(view, Shown.STATUS)
    assert (finding.check, str(finding)) == ("no-workers", Lasting(view).ending().detail)
    assert finding.cause.startswith("Both workers crashed")
    assert not any(crawl.unattended_work(view))


@pytest.mark.parametrize(
    ("view", "is_for_doctor"),
    [(view_of(KILLED, started=False), True), (view_of(KILLED, counts=DONE), False)],
)
def test_a_crash_that_leaves_nothing_undone_is_not_in_the_status(view, is_for_doctor):
    assert (codes(view, Shown.STATUS), any(crawl.unattended_work(view))) == ([], is_for_doctor)


@pytest.mark.parametrize(
    ("component", "items_key", "expected"),
    [
        ("Monitor", None, ("note", "component-off")),
        ("ToDatabase", "s:items", ("note", "component-off")),
        ("ToDatabase", None, ("warning", "output-off")),
        ("FeedExporter", "s:items", ("warning", "output-off")),
    ],
)
def test_a_component_that_is_off_is_a_note_unless_items_are_lost(component, items_key, expected):
    worker = job(disabled_components={f"shop.{component}": "it needs a URL"})
    info = {"own_outputs": ["ToDatabase"], "keys": Keys(items=items_key)}
    view = view_of(worker, info=info, run=RUN)
    assert codes(view, Shown.RECORD) == [expected]
    run = with_findings(RUN, of_crawl(view, Shown.RECORD))
    is_shown = expected[0] == "warning"
    assert len(run.warnings) == len(shown_findings(Run.load(run.dump()))) == is_shown
    assert len(codes(view, Shown.RUNNING)) == is_shown


def test_a_record_without_findings_still_shows_its_warnings():
    [finding] = shown_findings(replace(RUN, warnings=["It was slow."]))
    assert (finding.check, str(finding)) == ("uncoded", "It was slow.")


def test_the_advice_for_a_run_is_about_that_run():
    counts = {
        "counters": {"closed:banned": 1},
        "by_workers": WorkerTotals(*[3] * len(NOTHING.by_workers)),
        "redirect_ends": [RedirectEnd("http://a.test/login", 0, 20)],
    }
    view = view_of(counts=counts, run=RUN)
    view = replace(view, pauses=[Hold("a.test", "", 9)], abandoned_patterns=["x"], refused_items=1)
    findings = of_crawl(view, Shown.RUNNING)
    assert len(findings) == 6
    commands = re.findall("`(fleet .*?)`", " ".join(finding.fix for finding in findings))
    assert [command for command in commands if f"--run {RUN.id}" not in command] == []
