"""The claims that this worker holds, and the results that they have led to."""

from __future__ import annotations

import hashlib
import time
from collections import Counter, deque
from dataclasses import dataclass, field

from ...store.crawl.failures import Failure
from ...store.crawl.lease import Outcome, Result
from ..job import Job

_MAX_URL_LENGTH = 2100
_MAX_DETAIL_LENGTH = 300


@dataclass(eq=False)
class Claim:
    """`stored_before` has digests of what an earlier, failed attempt committed."""

    id: str
    payload: bytes = b""
    is_seed: bool = False
    was_parked: bool = False
    is_retry: bool = False
    stored_before: list[str] = field(default_factory=list)
    url: str = ""
    results: list[Result] = field(default_factory=list)
    failure: tuple[str, str] | None = None
    outcome: Outcome = "passed"
    has_children: bool = False
    awaits_errback: bool = False
    scraping_since: float | None = None

    def fail(self, reason: str, detail: object = "") -> None:
        """The first failure is the cause of any others."""
        self.failure = self.failure or (reason, str(detail))


class Outbox:
    """Filled by the reactor and emptied by the courier. A group of results is never split."""

    def __init__(self) -> None:
        self._groups: deque[list[Result]] = deque()
        self.added = 0
        self.taken = 0

    def __len__(self) -> int:
        return self.added - self.taken

    def add(self, group: list[Result]) -> None:
        self.added += len(group)  # First, or the courier could take more than was added.
        self._groups.append(group)

    def take(self, about: int) -> list[Result]:
        results: list[Result] = []
        while self._groups and len(results) < about:
            results += self._groups.popleft()
        self.taken += len(results)
        return results


class Ledger:
    def __init__(self, job: Job) -> None:
        self._job = job
        self.outbox = Outbox()
        self.held: set[Claim] = set()
        self.outcomes: Counter[Outcome] = Counter()

    def send(self, result: Result) -> None:
        self.outbox.add([result])

    def commit_with(self, claim: Claim | None, result: Result) -> None:
        """Have a result that must not happen twice take effect only when its claim is finished."""
        if claim is None:
            self.send(result)
        else:
            claim.results.append(result._replace(claim=claim.id))

    def finish(self, claim: Claim) -> None:
        if claim not in self.held:
            return
        self.held.remove(claim)
        self.outcomes["failed" if claim.failure else claim.outcome] += 1
        results = _without(claim.results, claim.stored_before)
        if claim.failure:
            stored = claim.stored_before + [_digest(result) for result in results]
            description = self.describe(claim.url, *claim.failure, stored=stored)
            self.outbox.add([*results, Result("finish", claim.id, "failed", description)])
        else:
            self.outbox.add([*results, Result("finish", claim.id, claim.outcome)])

    def release(self, claim: Claim) -> None:
        if claim in self.held:
            self.held.remove(claim)
            self.send(Result("release", claim.id))

    def park(self, claim: Claim, site: str) -> None:
        if claim in self.held:
            self.held.remove(claim)
            self.send(Result("park", claim.id, site))

    def record_lost(self, url: str, reason: str, detail: object) -> None:
        """List a request that never reached the queue, and so can't be retried."""
        self.send(Result("lost", "", self.describe(url, reason, str(detail), retryable=False)))

    def describe(
        self,
        url: str,
        reason: str,
        detail: str = "",
        *,
        retryable: bool = True,
        stored: list[str] | None = None,
    ) -> str:
        def safe(text: str, length: int) -> str:
            return self._job.secrets.mask(text)[:length].encode(errors="replace").decode()

        url, detail = safe(url, _MAX_URL_LENGTH), safe(detail, _MAX_DETAIL_LENGTH)
        return Failure(
            url, reason, detail, self._job.host, self._job.id, time.time(), retryable, stored or []
        ).dump()


def _without(results: list[Result], digests: list[str]) -> list[Result]:
    if not digests:
        return results
    unmatched, kept = list(digests), []
    for result in results:
        if (digest := _digest(result)) in unmatched:
            unmatched.remove(digest)
        else:
            kept.append(result)
    return kept


def _digest(result: Result) -> str:
    content = repr((result.action, result.a, result.b, result.c)).encode()
    return hashlib.blake2b(content, digest_size=8).hexdigest()
