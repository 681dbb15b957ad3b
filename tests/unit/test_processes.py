"""Finding and ending the processes of `fleet local`."""

import os
from dataclasses import replace

import pytest

from fleet.errors import FleetError
from fleet.local.process import launch
from fleet.local.servers import free_port, start_redis
from tests.support.waiting import gone, wait_for


def test_a_missing_redis_names_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(FleetError, match="install redis-server"):
        start_redis(tmp_path, free_port())


def test_stop_ends_the_children_of_a_dead_server_even_if_they_ignore_term(tmp_path):
    command = ["sh", "-c", "trap '' TERM; sleep 60 & echo $!"]
    server = launch("parent", 0, command, tmp_path / "parent.log", os.environ)
    wait_for(lambda: not server.alive())
    orphan = int(server.log.read_text())
    assert not gone(orphan)

    assert server.stop(grace=0.1)
    assert gone(orphan)


def test_stop_spares_a_process_that_reuses_the_pid(tmp_path):
    command = ["sh", "-c", "sleep 60 & echo started; wait"]
    other = launch("other", 0, command, tmp_path / "other.log", os.environ)
    try:
        wait_for(other.log.read_text)
        earlier = replace(other, create_time=other.create_time - 60, log=tmp_path / "earlier.log")
        assert not earlier.alive()
        assert not earlier.stop()
        assert other.alive()
    finally:
        other.stop()
