"""The first release locks a drained file with flock, and must still exclude today's drains."""

import fcntl

import pytest

from fleet.errors import FleetError
from fleet.outputs import disk

NOW = fcntl.LOCK_EX | fcntl.LOCK_NB


def test_an_export_gives_way_to_flock(tmp_path):
    with (tmp_path / ".out.jsonl.fleet-lock").open("ab") as theirs:
        fcntl.flock(theirs, NOW)
        with pytest.raises(FleetError, match="Another export"), disk.locked(tmp_path / "out.jsonl"):
            pass
    assert (tmp_path / ".out.jsonl.fleet-lock").exists()


def test_flock_gives_way_to_an_export_which_leaves_no_file(tmp_path):
    with (
        disk.locked(tmp_path / "out.jsonl"),
        (tmp_path / ".out.jsonl.fleet-lock").open("ab") as theirs,
        pytest.raises(BlockingIOError),
    ):
        fcntl.flock(theirs, NOW)
    assert not list(tmp_path.iterdir())
