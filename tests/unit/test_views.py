import io
from dataclasses import replace

from rich.console import Console

from fleet.cli.commands.releases import render_releases
from fleet.cli.commands.start import render_start
from fleet.cli.run_view import RunProgress, ended_runs, live_view, runs_table
from fleet.cli.terminal import Terminal
from fleet.commands.releases import HostReleases, ReleaseList, ReleaseRow
from fleet.commands.start import HostStart, Started
from fleet.runs.report import RunStatus
from fleet.scrapyd import HostError


def on_80_columns(parts):
    screen = io.StringIO()
    for part in parts:
        Console(file=screen, width=80).print(part)
    return screen.getvalue()


def test_a_release_from_a_dirty_tree_fits_a_narrow_terminal():
    name, hosts = "1798200000-3f9a1c27be", ["node1", "node2"]
    commit = "644e0ae823-dirty"
    row = ReleaseRow(name, True, True, 1798200000, "ops@laptop", commit, hosts, 2, {}, {})
    listed = ReleaseList(name, [row], [HostReleases(host, [name], None) for host in hosts], None)
    _, _, first, second = on_80_columns(render_releases(listed, 80)).splitlines()
    assert "644e0ae823  node1, node2" in first
    assert second.split() == ["ops@laptop", "dirty"]


def test_start_explains_workers_that_closed_before_it_returned():
    closed, alive = HostStart("a", 2, 0, started=2), HostStart("b", 1, 1, started=1)
    down = HostStart("c", 1, None, error=HostError("refused", "It refused."))
    assert "2 workers ran and" in on_80_columns(render_start(Started("s", "r", [closed, down])))
    assert "ran and" not in on_80_columns(render_start(Started("s", "r", [alive, down])))


def test_runs_with_long_arguments_can_be_told_apart():
    urls = [f"https://example.com/{'long/' * 20}{end}" for end in ("books", "games")]
    runs = [RunStatus("1a2b3c4d", "s", {"url": u}, "r", "queued", 0, *[None] * 3) for u in urls]
    _, _, first, second = on_80_columns([runs_table(runs, 80)]).splitlines()
    assert first.startswith("1a2b3c4d  s …")
    assert "long/books  queued" in first
    assert "long/games  queued" in second


def night():
    """400 runs, of which 100 broke for 10 reasons, and 50 have no items."""
    done = RunStatus("0", "", {}, "r", "done", 1, 0, 1, "/out/a.csv", is_written=True, items=9)
    runs = [replace(done, id=f"{n:08x}", spider=f"city_{n}", items=n % 6) for n in range(400)]
    for n in range(100):
        reason = f"{'abcdefghij'[n % 10]}Error in {n}% of {runs[n].spider}. {'Long. ' * 30}"
        runs[n] = replace(runs[n], outcome="failed", broken=True, reason=reason.strip())
    return runs


def test_hundreds_of_runs_end_with_a_summary_that_fits_a_screen():
    lines = on_80_columns(ended_runs(night(), 80)).splitlines()
    assert len(lines) < 24
    assert lines[0].startswith("Broken: city_0, city_10, ")
    assert "60 more broke for other reasons." in lines
    assert any(line.startswith("No items: city_102, ") for line in lines)
    assert lines[-1] == "400 runs: 300 done, 100 failed."


def test_hundreds_of_runs_show_what_is_running_and_what_broke(capsys):
    runs = night()
    runs[300:] = [replace(run, outcome="queued") for run in runs[300:]]
    runs[370:] = [replace(run, outcome="running") for run in runs[370:]]
    live = on_80_columns([live_view(runs, 78, 24)])
    assert len(live.splitlines()) < 24
    assert ("city_370" in live, "Broken: city_0," in live, "city_300" in live) == (
        True,
        True,
        False,
    )

    progress = RunProgress(Terminal(as_json=False))
    progress(runs), progress(runs)
    log = capsys.readouterr().err
    assert (log.count(": failed. "), log.count("Run 0")) == (100, 100)
    assert "70 queued, 30 running, 200 done, 100 failed. Running: city_370, " in log


def test_no_packages_name_is_cut_at_the_edge():
    changes = {f"python-slugify-{number}": (None, "10.0.1") for number in range(9)}
    row = ReleaseRow("1798200000-3f9a1c27be", True, True, None, None, None, [], 0, {}, changes)
    lines = list(render_releases(ReleaseList(row.name, [row], [], None), 80))[1].splitlines()
    assert max(map(len, lines)) <= 80
    assert sum(line.count("+python-slugify-") for line in lines) == 9
