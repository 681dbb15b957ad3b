"""The changes that a worker makes to its crawl, in the form that lua/shared/results.lua applies."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, Literal, NamedTuple

from ..client.connection import ENCODING_ERRORS
from .coverage import Scraped
from .exclusions import Rule
from .failures import DropCause

# "passed" counts as no page: the request was redirected or retried, or was ignored on purpose.
ClaimOutcome = Literal["succeeded", "failed", "passed"]
# One item or request can't be split over calls, and Redis refuses any value over 512 MiB.
MAX_RESULT_BYTES = 256_000_000
# The most that one call holds. Either takes Redis a few milliseconds.
RESULTS_PER_CALL = 2000
BYTES_PER_CALL = 1_000_000


class TooLarge(ValueError):
    pass


class WorkResult(NamedTuple):
    """One change to the crawl. Each constructor matches an action in lua/shared/results.lua.

    If it names a claim, Redis ignores it unless the worker still holds that claim. A request
    whose payload is another each time that it is made has an `identity` that is not.
    """

    action: str
    arguments: tuple[str | bytes | int, ...]
    claim: str = ""
    identity: bytes = b""

    @classmethod
    def request(cls, fingerprint: str, score: int, payload: bytes) -> WorkResult:
        """Queue a request. With an empty fingerprint, it bypasses the dupefilter."""
        return cls("request", (fingerprint, score, _limited(payload)))

    @classmethod
    def item(cls, key: str, data: bytes, *scraped: bytes | str) -> WorkResult:
        """Store an item. `scraped` is only its identity, or all of a Scraped to count it too."""
        return cls("item", (key, _limited(data), *scraped))

    @classmethod
    def scraped(cls, counter: str, scraped: Scraped) -> WorkResult:
        """Count an item's fields. Unless it is a repeat, it also adds to `counter`, if named."""
        return cls("count", (counter, 1, *scraped))

    @classmethod
    def finish(
        cls, claim: str, outcome: ClaimOutcome, failure: str = "", site: str = ""
    ) -> WorkResult:
        """End a claim. A failed one needs `failure`, which is a dumped Failure."""
        return cls("finish", (outcome, failure, site), claim)

    @classmethod
    def finish_own(
        cls, outcome: ClaimOutcome, failure: str, site: str, payload: bytes
    ) -> WorkResult:
        """Count a request from a lone worker's own scheduler. `payload` is for retrying it."""
        return cls("finish_own", (outcome, failure, site, payload))

    @classmethod
    def park_own(cls, site: str, slot: str, score: int, ticket: bytes) -> WorkResult:
        """Put a ticket for such a request in its site's line."""
        return cls("park_own", (site, slot, score, ticket))

    @classmethod
    def discard(cls, claim: str) -> WorkResult:
        """End a claim without counting it."""
        return cls("discard", (), claim)

    @classmethod
    def begun(cls) -> WorkResult:
        """A lone worker makes the start requests itself, and no later worker is to."""
        return cls("begun", ())

    @classmethod
    def refusal(cls, sentence: str) -> WorkResult:
        """End a run, as its spider can't be shared."""
        return cls("refusal", (sentence,))

    @classmethod
    def run_alone(cls, sentence: str) -> WorkResult:
        """Have a shared run begin again on one worker."""
        return cls("run_alone", (sentence,))

    @classmethod
    def carried(cls, name: str, fact: str, sentence: str) -> WorkResult:
        """The same, once what requests carry under this name is both "shared" and "changed"."""
        return cls("carried", (name, fact, sentence))

    @classmethod
    def release(cls, claim: str) -> WorkResult:
        """Put a claim's work back at the front of the queue that it came from."""
        return cls("release", (), claim)

    @classmethod
    def park(cls, claim: str, site: str, slot: str = "") -> WorkResult:
        """Put a claim's work in its site's line. `slot` is its download slot, if not the site."""
        return cls("park", (site, slot), claim)

    @classmethod
    def lost(cls, failure: str, payload: bytes = b"") -> WorkResult:
        """List a failure that has no claim. A file's has the `payload` that would retry it."""
        return cls("lost", (failure, payload))

    @classmethod
    def increment(cls, name: str, amount: int = 1) -> WorkResult:
        """Add to one of the crawl's counters. Every status reads them all, so names must be few."""
        return cls("count", (name, amount))

    @classmethod
    def dropped(cls, cause: DropCause, redirected_to: str = "") -> WorkResult:
        return cls("dropped", (cause, redirected_to))

    @classmethod
    def excluded(cls, rule: Rule) -> WorkResult:
        return cls("excluded", (rule.field,))

    @classmethod
    def sent_to_sign_in(cls, url: str) -> WorkResult:
        """Count a request that was redirected to what looks like a sign-in page, and got it."""
        return cls("sent_to_sign_in", (url,))

    @classmethod
    def count_from_start(cls, claim: str, name: str, digest: bytes, scraped: Scraped) -> WorkResult:
        """Count an item of start(), unless an earlier run counted one with this digest."""
        return cls("start_count", (name, digest, *scraped), claim)

    @classmethod
    def pause(
        cls, site: str, seconds: float, host: str = "", probe_seconds: float = 0
    ) -> WorkResult:
        """Have every worker, or one host's, stop sending to a site for a while. The site "*" is the
        whole crawl. With `probe_seconds`, only one request in each such time goes out after that,
        until the hold is lifted."""
        return cls("pause", (site, int(seconds * 1000), host, int(probe_seconds * 1000)))

    @classmethod
    def lift(cls, site: str, host: str = "") -> WorkResult:
        return cls("lift", (site, host))

    @classmethod
    def next_probe(cls, site: str, slot: str = "") -> WorkResult:
        """The last probe was not sent, so let another go at once, from elsewhere in its line."""
        return cls("next_probe", (site, slot))

    @classmethod
    def give_up(cls, site: str, reason: str) -> WorkResult:
        """Let workers fail what is queued for a site, without sending it."""
        return cls("give_up", (site, reason))

    @classmethod
    def cookies(cls, group: str, signs_in: bool, changes: str) -> WorkResult:
        """See CookieReplica in cookies.py."""
        return cls("cookies", (group, int(signs_in), changes))

    @classmethod
    def keep_page(cls, run: str, writer: str, number: int, sample: str, most: int) -> WorkResult:
        """Commit a page, unless the run has the `most` of such samples. See kept.py."""
        return cls("keep_page", (run, writer, number, sample, most))

    def under(self, claim: str) -> WorkResult:
        """This request or item, to take effect only if the worker still holds the claim."""
        return WorkResult(self.action, self.arguments, claim, self.identity)

    def or_else(self, dropped: WorkResult) -> WorkResult:
        """This request, or if it is a duplicate, that drop."""
        return WorkResult("request_or_dropped", (*self.arguments, *dropped.arguments))

    def from_start(self, claim: str) -> WorkResult:
        """This request or item as output of start(). Redis skips it if an earlier run sent it."""
        arguments = (*self.arguments, self.identity) if self.identity else self.arguments
        return WorkResult(f"start_{self.action}", arguments, claim)

    @property
    def size(self) -> int:
        """About how many bytes it adds to a call."""
        return sum([len(each) for each in self.arguments if not isinstance(each, int)])

    def digest(self) -> str:
        """Failure records store these, so the hashed form (always three arguments) can't change."""
        arguments = self.arguments[:2] if self.action in ("item", "count") else self.arguments
        arguments = (*arguments[:2], self.identity) if self.identity else arguments
        content = repr((self.action, *(*arguments, "")[:3])).encode()
        return hashlib.blake2b(content, digest_size=8).hexdigest()


def _limited(data: bytes) -> bytes:
    if len(data) > MAX_RESULT_BYTES:
        raise TooLarge(f"it takes {len(data):,} bytes, and the limit is {MAX_RESULT_BYTES:,}")
    return data


def flattened(results: Iterable[WorkResult]) -> list[str | bytes | int]:
    """Each argument costs Redis time, so a run of requests states what they share only once."""
    values: list[str | bytes | int] = []
    for shared, run in groupby(
        results, lambda r: r.action == "request" and (r.claim, r.arguments[1])
    ):
        if shared:
            pairs = [value for result in run for value in result.arguments[::2]]
            values += "requests", shared[0], 1 + len(pairs), shared[1], *pairs
        else:
            for action, arguments, claim, _ in run:
                values += action, claim, len(arguments), *arguments
    return values


def key_types_of(results: Iterable[WorkResult]) -> dict[Any, Any]:
    """The Redis type of each key that the results name."""
    return {r.arguments[0]: "list" for r in results if r.action in ("item", "start_item")}


def commit_groups(
    results: Sequence[WorkResult], finish: WorkResult, per_call: int = RESULTS_PER_CALL
) -> Iterator[Sequence[WorkResult]]:
    """A claim's results and its end, in groups that each fit a call. Send them in this order, with
    no other claim's parts between them. All take effect, or none. See shared/parts.lua."""
    batches = list(_batches(results, per_call))
    if len(batches) <= 1:
        yield [*results, finish]
        return
    for batch in batches:
        yield [WorkResult("stage", (_packed(batch),), finish.claim)]
    yield [WorkResult("commit", (), finish.claim), finish]


def _batches(results: Sequence[WorkResult], per_call: int) -> Iterator[Sequence[WorkResult]]:
    first = size = 0
    for i, result in enumerate(results):
        size += result.size
        if i - first == per_call or (size > BYTES_PER_CALL and i > first):
            yield results[first:i]
            first, size = i, result.size
    yield results[first:]


def _packed(results: Sequence[WorkResult]) -> bytes:
    """They name no claim, as that has ended by the time that they are applied."""
    values = [json.dumps(key_types_of(results)), *flattened(r.under("") for r in results)]
    encoded = (v if isinstance(v, bytes) else str(v).encode(errors=ENCODING_ERRORS) for v in values)
    return b"".join(b"%d:%b" % (len(value), value) for value in encoded)
