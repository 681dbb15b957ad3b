"""A state machine over sync.lua on a real Redis: whatever workers and the network do, every
accepted request is in exactly one place, and no item is stored twice.

A page that succeeds stores its own name as its item, so the item list shows what is finished.
A large page stores two more, and sends its results in parts. A page may set a cookie that is
named after it, which each of its children must find on whichever worker gets it. Links are
on several sites, which may be held, given up, or have no room on a worker.
"""

from collections import Counter, defaultdict
from dataclasses import replace
from itertools import count

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test
from redis import ResponseError

from fleet.store import Store
from fleet.store.crawl.cookies import CookieReplica
from fleet.store.crawl.failures import Failure
from fleet.store.crawl.lease import Call, Lease, WorkerState
from fleet.store.crawl.results import WorkResult, commit_groups
from fleet.store.crawl.script import CrawlScript
from fleet.store.project.spiders import Keys

SITES = ["a.test", "b.test"]
LINES = [site + kind for site in ("", *SITES) for kind in ("", " s", " rslot", " sslot")]
FAILURE = Failure("http://a.test/", "HTTP 500", "", "host", "job", 0).dump()
SETTINGS = settings(
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],  # Shrinking a failure takes many minutes.
    max_examples=25,
    stateful_step_count=25,
    suppress_health_check=list(HealthCheck),
)

a_worker = st.integers(0, 2)
# Few enough that workers often find the same link.
links = st.lists(
    st.integers(0, 15).map(lambda n: f"http://{SITES[n % 2]}/{n}".encode()), max_size=3
)
endings = st.sampled_from(["succeed", "succeed", "large", "fail", "release", "keep", *SITES])
networks = st.sampled_from(["fine", "fine", "request lost", "reply lost", "sent twice"])


class Worker:
    """Follows the syncer's rules: it repeats a call until answered, and drops claims when told."""

    def __init__(self, script, job):
        self.lease = Lease(script, job, 600, takes_seeds=True, has_start=False, host=job)
        self.room = {}
        self.held = {}
        self.outbox = []
        self.answered = []
        self.unanswered = None
        self.cookies = CookieReplica(self.send)
        self.confirmed = 0

    def send(self, result):
        self.outbox.append([result])
        unanswered = self.unanswered.results if self.unanswered else []
        return self.confirmed + len(unanswered) + sum(map(len, self.outbox))

    def set_cookies(self, claim, size):
        """One of the page's own, one that rotates, and then a link that needs the first."""
        name = self.held[claim].decode()
        self.cookies.change(name, "/", {"session": "x" * size}, claim, signs_in=False)
        self.cookies.change("all", "/", {"latest": name, "gone": ""}, claim, signs_in=True)
        link = f"after-{name}"
        self.send(WorkResult.request(link, 0, link.encode()).under(claim))

    def end(self, claim, ending):
        name = self.held.pop(claim)
        if ending in ("succeed", "large"):
            results = [WorkResult.item("s:items", name)]
            if ending == "large":
                results += [WorkResult.item("s:more", b"%d:%b" % (n, name)) for n in (1, 2)]
            if name.startswith(b"seed"):  # A dont_filter request, which must not be queued twice.
                results.append(WorkResult.request("", 0, b"child-of-" + name))
            results = [result.under(claim) for result in results]
            self.outbox += commit_groups(results, WorkResult.finish(claim, "succeeded"), per_call=2)
        elif ending == "fail":
            self.outbox.append([WorkResult.finish(claim, "failed", FAILURE)])
        elif ending == "release":
            self.outbox.append([WorkResult.release(claim)])
        else:
            self.outbox.append(
                [WorkResult.park(claim, ending, "slot" if name.endswith(b"1") else "")]
            )

    def take(self):
        """A part fills a call, so any fault can come between two of them."""
        results = []
        while self.outbox and not (results and results[-1].action == "stage"):
            results += self.outbox.pop(0)
        return results

    def sync(self, network="fine", slots=0, isolates=False, is_leaving=False, **flags):
        if self.unanswered is None:
            isolated = next(iter(self.held), "") if isolates else ""
            state = WorkerState(slots, isolated_claim=isolated, crash_failure=FAILURE)
            state = replace(state, cookies_since=self.cookies.version, room=self.room)
            self.unanswered = Call(len(self.answered) + 1, self.take(), state, is_leaving)
        if network == "request lost":
            return None
        answer = self.lease.sync(self.unanswered, **flags)
        if network == "reply lost":
            return None
        if network == "sent twice":
            again = self.lease.sync(self.unanswered, **flags)
            assert replace(again, holds=None) == replace(answer, cookies=None, holds=None)
        room = self.unanswered.state.room
        for slot, given in Counter(work.slot for work in answer.work if not work.fails_as).items():
            assert room.get(slot, -1) < 0 or given <= room[slot] or answer.earlier_claims_void
        self.confirmed += len(self.unanswered.results)
        since, is_void = self.unanswered.state.cookies_since, answer.earlier_claims_void
        self.cookies.follow(since, answer.cookies, is_void=is_void, confirmed=self.confirmed)
        self.answered.append(self.unanswered)
        self.unanswered = None
        if answer.earlier_claims_void:
            self.held.clear()
        self.held |= {work.claim: work.payload for work in answer.work}
        return answer


class Crawl(RuleBasedStateMachine):
    def __init__(self, client, keys):
        super().__init__()
        client.flushall()
        store = Store(client, "p")
        self.client, self.keys = client, keys
        self.records, self.names = store.crawl("s", keys), store.names.crawl("s")
        self.script = CrawlScript(client, self.names, keys)
        self.jobs, self.seeds = [], []
        self.workers = [self.new_worker() for _ in range(3)]
        self.add_seeds(8)
        for worker in self.workers:
            worker.sync(slots=2)

    def new_worker(self):
        self.jobs.append(f"job-{len(self.jobs)}")
        return Worker(self.script, self.jobs[-1])

    def expire(self, job):
        self.client.zadd(self.names.workers, {job: 0}, xx=True)

    @rule(number=st.integers(1, 3))
    def add_seeds(self, number):
        seeds = [b"seed-%d" % (len(self.seeds) + n) for n in range(number)]
        self.seeds += seeds
        if self.keys.start_type == "zset":
            self.client.zadd(self.keys.start, dict.fromkeys(seeds, 0))
        else:
            add = self.client.sadd if self.keys.start_type == "set" else self.client.rpush
            add(self.keys.start, *seeds)

    @rule(
        index=a_worker,
        endings=st.lists(endings, min_size=3, max_size=3),
        links=links,
        network=networks,
        slots=st.sampled_from([3, 1, 0]),
        isolates=st.booleans(),
        was_cut_off=st.booleans(),
    )
    def work_and_sync(self, index, endings, links, network, slots, isolates, was_cut_off):
        worker = self.workers[index]
        worker.outbox += [[WorkResult.request(link.decode(), len(link), link)] for link in links]
        for claim, ending in zip(list(worker.held), endings, strict=False):
            if ending != "keep":
                worker.end(claim, ending)
        worker.sync(network, slots, isolates, may_take_over=True, was_cut_off=was_cut_off)

    @rule(index=a_worker, size=st.sampled_from([1, 60_000]), network=networks)
    def set_cookies(self, index, size, network):
        """A few large ones take another worker several answers to read."""
        worker = self.workers[index]
        for claim in worker.held:
            worker.set_cookies(claim, size)
        worker.sync(network, slots=2)

    @rule(index=a_worker, network=networks)
    def redis_loses_writes(self, index, network):
        """It loses a page's cookies and another worker's read of them, but not the page's link."""
        worker, other = self.workers[index], self.workers[index - 1]
        for each in (worker, other):
            while each.sync() and each.outbox:
                pass
        saved = {key: self.client.dump(key) for key in self.client.scan_iter(count=1000)}
        for claim in list(worker.held)[:1]:
            worker.set_cookies(claim, 1)
        link = [worker.outbox.pop()] if worker.held else []
        worker.sync()
        other.sync()
        self.client.flushall()
        for key, value in saved.items():
            self.client.restore(key, 0, value)
        worker.outbox += link
        worker.sync(network)
        other.sync()

    @invariant()
    def a_request_that_may_be_started_has_its_parents_cookies(self):
        for worker in self.workers:
            may_start = worker.held.values() if worker.cookies.is_current else ()
            for name in (name.decode() for name in may_start if name.startswith(b"after-")):
                assert "session" in worker.cookies.cookies(name.removeprefix("after-"), "/")

    @rule(index=a_worker, network=networks)
    def claim(self, index, network):
        self.workers[index].sync(network, slots=2)

    @rule(index=a_worker, site=st.sampled_from(SITES), room=st.integers(-1, 1), network=networks)
    def change_room(self, index, site, room, network):
        worker = self.workers[index]
        worker.room = worker.room | {site: room}
        worker.sync(network, slots=3)

    @rule(
        index=a_worker,
        site=st.sampled_from([*SITES, "*"]),
        how=st.sampled_from(["hold", "hold here", "probe", "lift", "give up"]),
        network=networks,
    )
    def change_a_hold(self, index, site, how, network):
        worker = self.workers[index]
        result = {
            "hold": WorkResult.pause(site, 600),
            "hold here": WorkResult.pause(site, 600, worker.lease.host),
            "probe": WorkResult.pause(site, 0, probe_seconds=600),
            "lift": WorkResult.lift(site),
            "give up": WorkResult.give_up(site, "down"),
        }[how]
        worker.send(result)
        worker.sync(network, slots=3)

    @rule()
    def every_worker_is_stopped(self):
        self.records.hand_back(self.jobs)
        assert not self.places()["parked"]
        assert not self.client.exists(self.names.parked_sites)
        self.workers = [self.new_worker() for _ in self.workers]

    @invariant()
    def each_line_is_listed_and_counted(self):
        names, reads = self.names, self.client.pipeline(transaction=False)
        reads.zrange(names.parked_sites, 0, -1).zrange(names.site_queued, 0, -1, withscores=True)
        for line in LINES:
            reads.zcard(names.parked(line))
        listed, counted, *lengths = reads.execute()
        lines = {line: length for line, length in zip(LINES, lengths, strict=True) if length}
        assert {line.decode() for line in listed} == set(lines)
        sums = {
            site: sum(n for line, n in lines.items() if line.startswith(site)) for site in SITES
        }
        assert dict(counted) == {site.encode(): n for site, n in sums.items() if n}

    @rule(index=a_worker)
    def lease_expires(self, index):
        self.expire(self.workers[index].lease.job)

    @rule(index=a_worker, isolates=st.booleans(), was_cut_off=st.booleans(), network=networks)
    def lease_is_revoked_from_a_live_worker(self, index, isolates, was_cut_off, network):
        """It then sends results for claims that it has lost."""
        worker = self.workers[index]
        worker.sync(slots=2)
        worker.sync(isolates=isolates)
        self.expire(worker.lease.job)
        self.workers[index - 1].sync(slots=1, may_take_over=True)
        for claim in list(worker.held):
            worker.end(claim, "succeed")
        worker.sync(network, was_cut_off=was_cut_off)

    @rule(index=a_worker, how=st.sampled_from(["crashes", "is stopped", "leaves"]))
    def replace_worker(self, index, how):
        worker, self.workers[index] = self.workers[index], self.new_worker()
        if how == "crashes":
            self.expire(worker.lease.job)
        elif how == "is stopped":
            self.records.hand_back([worker.lease.job])
        else:
            worker.sync()
            worker.sync(is_leaving=True)

    @rule(index=a_worker)
    def old_call_arrives_late(self, index):
        worker = self.workers[index]
        applied = int(
            self.client.hget(f"{self.names.prefix}lease:{worker.lease.job}", "sequence") or 0
        )
        if len(worker.answered) > 1 and worker.answered[-2].sequence < applied:
            with pytest.raises(ResponseError, match="STALE"):
                worker.lease.sync(worker.answered[-2])

    @rule()
    def retry_failures(self):
        self.records.failures.retry([name for name, _ in self.records.failures.listed()])

    def places(self):
        """The names of the seeds and requests in each place."""
        names, reads = self.names, self.client.pipeline(transaction=False)
        for key, kind in [
            (self.keys.start, self.keys.start_type),
            (self.keys.queue, self.keys.queue_type),
        ]:
            command = {"list": ["LRANGE", key, 0, -1], "zset": ["ZRANGE", key, 0, -1]}
            reads.execute_command(*command.get(kind, ["SMEMBERS", key]))
        reads.lrange(self.keys.items, 0, -1).hvals(names.prefix + "failed-work")
        reads.zunion([names.parked(line) for line in LINES])
        for job in self.jobs:
            reads.hvals(names.held(job))
        seeds, queue, finished, failed, parked, *held = reads.execute()
        packed = {"failed": failed, "parked": parked, "held": [w for each in held for w in each]}
        unpacked = {place: [w.partition(b"|")[2] for w in work] for place, work in packed.items()}
        committed = self.committed()
        finished += committed["s:items"]
        return {"seeds": seeds, "queue": queue + committed[""], "finished": finished, **unpacked}

    def committed(self):
        """What the committed parts are yet to add: items by their key, and requests under ""."""
        found = defaultdict(list)
        for part in self.client.lrange(self.names.committed_parts, 0, -1):
            packed, values = self.client.hget(self.names.parts, part), []
            while packed:
                length, _, packed = packed.partition(b":")
                values, packed = [*values, packed[: int(length)]], packed[int(length) :]
            values = values[1:]
            while values:
                end = 3 + int(values[2])
                found[values[3].decode()].append(values[end - 1])
                values = values[end:]
        return found

    @invariant()
    def a_large_page_is_stored_whole_and_once(self):
        more = self.client.lrange("s:more", 0, -1) + self.committed()["s:more"]
        pages = {item[2:] for item in more}
        assert sorted(more) == sorted(b"%d:%b" % (n, page) for page in pages for n in (1, 2))
        assert not pages or pages <= set(self.places()["finished"])

    @invariant()
    def each_accepted_request_is_in_exactly_one_place(self):
        places, seen = self.places(), self.client.smembers(self.keys.dupefilter)
        assert len(set(places["finished"])) == len(places["finished"]), "an item is stored twice"
        children = [b"child-of-" + seed for seed in self.seeds if seed in places["finished"]]
        found = Counter(name for names in places.values() for name in names)
        assert found == Counter([*self.seeds, *seen, *children]), places

        counts = self.records.measure()
        assert counts.succeeded == len(places["finished"])
        held = counts.in_flight - self.client.exists(self.names.committed_parts)
        assert (held, counts.parked, counts.failed) == tuple(
            len(places[place]) for place in ("held", "parked", "failed")
        )
        for worker in self.workers:
            last = worker.answered[-1].results if worker.answered else []
            links = {r.arguments[2] for r in last if r.action == "request" and not r.claim}
            assert links <= seen, "a link in an answered call was not accepted"

    def teardown(self):
        """Healthy workers can always finish the crawl, so no work is stranded."""
        for worker in self.workers:
            worker.room = dict.fromkeys(SITES, -1)
            for site in (*SITES, "*"):
                worker.send(WorkResult.lift(site))
                worker.send(WorkResult.lift(site, worker.lease.host))
        for attempt in count():
            assert attempt < 50, f"the crawl does not end: {self.places()}"
            for worker in self.workers:
                for claim in list(worker.held):
                    worker.end(claim, "succeed")
                answer = worker.sync(slots=50, may_take_over=True)
            if not answer.crawl_has_work and not any(each.outbox for each in self.workers):
                break
        self.each_accepted_request_is_in_exactly_one_place()
        assert {place for place, names in self.places().items() if names} <= {"finished", "failed"}
        assert not self.client.exists(self.names.parts)
        stored = self.client.hgetall(self.names.cookies[0])
        for worker in self.workers:
            while worker.sync() and not worker.cookies.is_current:
                pass
            for page in ("all", *map(bytes.decode, self.places()["finished"])):
                copy = "".join(f"{n}\t{f}\n" for n, f in worker.cookies.cookies(page, "/").items())
                assert copy.encode() == stored.get(f"{page}\t/".encode(), b"-")[1:]


@pytest.mark.parametrize(
    ("start_type", "queue_type", "order"),
    [("list", "zset", "priority"), ("zset", "list", "fifo"), ("set", "list", "lifo")],
)
def test_no_request_is_lost_or_doubled(redis_client, start_type, queue_type, order):
    keys = Keys("s:start", start_type, "s:queue", queue_type, order, "s:seen", "set", "s:items")
    run_state_machine_as_test(lambda: Crawl(redis_client, keys), settings=SETTINGS)
