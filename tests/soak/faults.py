"""What goes wrong. Each fault ends with the servers up; `fleet start` then replaces workers."""

import os
import time

from tests.soak.stage import COMMAND_SECONDS, HOSTS, LEASE_SECONDS, SPIDER, SoakError, kill

LOST_REPLIES = 5
# Commands that carry an item, and then commands that claim or queue requests.
REPLY_MARKERS = (b'"pid"', f"{SPIDER}:requests".encode())


def kill_one_worker(stage, host, seconds):
    kill(stage.workers(host))


def kill_all_workers(stage, host, seconds):
    kill(stage.workers(*HOSTS))


def kill_host(stage, host, seconds):
    workers = stage.workers(host)
    stage.kill_scrapyd(host)
    kill(workers)
    time.sleep(seconds)
    stage.start_scrapyd(host)


def restart_scrapyd(stage, host, seconds):
    stage.kill_scrapyd(host)
    stage.start_scrapyd(host)


def freeze_worker(stage, host, seconds):
    workers = stage.workers(host)
    for worker in workers:
        worker.suspend()
    time.sleep(LEASE_SECONDS + seconds)
    for worker in workers:
        worker.resume()


def redis_down(stage, host, seconds):
    stage.kill_redis()
    time.sleep(seconds)
    stage.start_redis()


def redis_loses_last_second(stage, host, seconds):
    file = stage.append_only_file
    size = file.stat().st_size
    time.sleep(1)
    stage.kill_redis()
    os.truncate(file, size)
    time.sleep(seconds)
    stage.start_redis()


def redis_full(stage, host, seconds):
    stage.rig.redis.config_set("maxmemory", 1)
    time.sleep(seconds)
    stage.rig.redis.config_set("maxmemory", 0)


def lose_replies(stage, host, seconds):
    relay = stage.relay
    for marker in REPLY_MARKERS:
        wanted, deadline = relay.lost + LOST_REPLIES, time.monotonic() + seconds
        relay.lose_replies(LOST_REPLIES, marker)
        while relay.lost < wanted and time.monotonic() < deadline:
            time.sleep(0.01)
    relay.lose_replies(0)
    if not relay.lost:
        raise SoakError("No reply could be lost, as no worker talked to Redis.")


def stop(stage, host, seconds):
    """The site answers in bursts, so that pages are in flight and can still be finished."""
    command, deadline = stage.spawn("stop", SPIDER), time.monotonic() + COMMAND_SECONDS
    while command.poll() is None and time.monotonic() < deadline:
        stage.hold_site_after(0)
        time.sleep(0.5)
    stage.result_of(command)


def stop_by_force(stage, host, seconds):
    """The site does not answer, or the workers would close before it came to force."""
    stage.hold_site_after(0)
    stage.fleet("stop", SPIDER, "--force", "--timeout", 1)


KINDS = {
    kill_one_worker: "kill -9 of the worker on {host}",
    kill_all_workers: "kill -9 of all workers",
    kill_host: "kill -9 of host {host}, back after {seconds} s",
    restart_scrapyd: "Scrapyd on {host} restarts and orphans its worker",
    freeze_worker: "the worker on {host} is frozen {seconds} s past its lease",
    redis_down: "Redis is down for {seconds} s",
    redis_loses_last_second: "Redis is down for {seconds} s and loses its last second",
    redis_full: "Redis is at maxmemory for {seconds} s",
    lose_replies: "replies from Redis are lost",
    stop: "fleet stop",
    stop_by_force: "fleet stop --force",
}
