"""Commands that only look: `status` as the fleet and the crawl grow, and `--help`."""

import json
import re
from dataclasses import replace
from functools import partial

from benchmarks.commands.stage import fill, start_redis, start_stand_ins
from benchmarks.commands.timing import program, timed
from benchmarks.harness import PROJECT, Result, compare, fleet, fleet_command

HOSTS, TIMEOUT = 200, 2
# The last is among them, so that one timeout begins as late as it can.
SILENT = range(19, HOSTS, 20)
QUEUED, SEEN, UNRELATED = 2_500_000, 2_500_000, 1_000_000
# A run of under a second is easily disturbed, and cheap to repeat.
MORE_OFTEN = 3


def status_many(bench):
    port, urls = start_redis(bench)[0], start_stand_ins(bench, HOSTS, SILENT)
    answering = [url for n, url in enumerate(urls) if n not in SILENT]
    fleet(bench.inventory(port, answering), "deploy")
    many = bench.inventory(port, urls, "many", defaults={"timeout": TIMEOUT})
    two = bench.inventory(port, urls[:2], "two", defaults={"timeout": TIMEOUT})
    large, small = bench.alternate(
        many=partial(_status, many, f"{len(answering)}/{HOSTS} hosts up", exit=3),
        two=partial(_status, two, "2/2 hosts up"),
    ).values()
    yield _within(
        f"`status` on {HOSTS} stand-in hosts at 50 ms, {len(SILENT)} of them silent",
        "`status` on 2 hosts",
        large,
        small,
        limit=2,
        timeout=TIMEOUT,
    )


def status_large(bench):
    urls = start_stand_ins(bench, 2)
    (full_port, client), (empty_port, _) = start_redis(bench), start_redis(bench)
    full, empty = bench.inventory(full_port, urls, "full"), bench.inventory(empty_port, urls)
    for inventory in (full, empty):
        fleet(inventory, "deploy")
    fill(client, QUEUED, "redis.call('ZADD', 'shared:requests', -n, 'request ' .. n)")
    fill(client, SEEN, "redis.call('SADD', 'shared:dupefilter', 'fingerprint ' .. n)")
    fill(client, UNRELATED, "redis.call('SET', 'unrelated:' .. n, 'value')")
    (spider,) = json.loads(fleet(full, "status", "--json"))["spiders"]
    assert (spider["queue"], spider["dupefilter"]) == (QUEUED, SEEN), spider

    seconds = _more_often(bench).alternate(
        full=partial(_status, full, "shared +paused"), empty=partial(_status, empty, "shared +idle")
    )
    work = "`status` with 5 million queue and dupefilter entries and a million unrelated keys"
    yield _within(work, "`status` on an empty Redis", *seconds.values(), limit=1.2)


def help_text(bench):
    def ask(name):
        run = timed([program(name), "--help"], cwd=PROJECT)  # The peer refuses to run elsewhere.
        assert "deploy" in run.output, run.output
        return run.seconds

    seconds = _more_often(bench).alternate(
        fleet=partial(ask, "fleet"), peer=partial(ask, "scrapyd-client")
    )
    yield compare("`fleet --help`", "`scrapyd-client --help`", *seconds.values(), "s", 3)


def _status(inventory, expected, exit=0):
    run = timed(fleet_command(inventory, "status"), exit=exit)
    assert re.search(expected, run.output), run.output
    return run.seconds


def _within(work, peer, ours, theirs, limit, timeout=0):
    ratio = (ours - timeout) / theirs
    allowance = f" + a {timeout} s timeout" if timeout else ""
    figures = f"{ours:.2f} s", f"{theirs:.2f} s", f"{ratio:.2f}x its time{allowance}"
    return Result(work, peer, *figures, f"at most {limit}x", ratio <= limit)


def _more_often(bench):
    return replace(bench, repeats=bench.repeats * MORE_OFTEN)
