"""Keeps each call to Redis short, however many results a page has. See lua/shared/parts.lua."""

import json
from collections.abc import Iterator, Sequence

from ..client.connection import ENCODING_ERRORS
from .results import Result, flattened, key_types_of

# Either takes Redis a few milliseconds.
RESULTS_PER_CALL = 2000
BYTES_PER_CALL = 1_000_000


def commit_groups(
    results: Sequence[Result], finish: Result, per_call: int = RESULTS_PER_CALL
) -> Iterator[Sequence[Result]]:
    """A claim's results and its end, in groups that each fit a call. Send them in this order, with
    no other claim's parts between them. All take effect, or none."""
    batches = list(_batches(results, per_call))
    if len(batches) <= 1:
        yield [*results, finish]
        return
    for batch in batches:
        yield [Result("stage", (_packed(batch),), finish.claim)]
    yield [Result("commit", (), finish.claim), finish]


def _batches(results: Sequence[Result], per_call: int) -> Iterator[Sequence[Result]]:
    first = size = 0
    for i, result in enumerate(results):
        size += result.size
        if i - first == per_call or (size > BYTES_PER_CALL and i > first):
            yield results[first:i]
            first, size = i, result.size
    yield results[first:]


def _packed(results: Sequence[Result]) -> bytes:
    """They name no claim, as that has ended by the time that they are applied."""
    values = [json.dumps(key_types_of(results)), *flattened(r.under("") for r in results)]
    encoded = (v if isinstance(v, bytes) else str(v).encode(errors=ENCODING_ERRORS) for v in values)
    return b"".join(b"%d:%b" % (len(value), value) for value in encoded)
