import io

from rich.console import Console

from fleet.cli.commands.releases import render_releases
from fleet.cli.commands.start import render_start
from fleet.cli.run_view import runs_table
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
    row = ReleaseRow(name, True, True, 1798200000, "ops@laptop", "644e0ae823-dirty", hosts, 2)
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
