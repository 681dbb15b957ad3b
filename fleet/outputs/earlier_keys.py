"""Finding which --key a database's records were written with, from their stored digests."""

import json
from collections.abc import Iterable
from contextlib import suppress

from fleet.outputs.records import EXTRA, Record, key_digest

# Digests sort at random, so the first few are a fair sample.
SAMPLED_RECORDS = 50


def keys_behind(sample: Iterable[tuple[str, Record]]) -> set[str]:
    """The fields whose hash is their record's digest. It misses a value that a column altered."""
    keys = set()
    for digest, stored in sample:
        # Through JSON, so that a date or a decimal is text again.
        record = json.loads(json.dumps(stored, default=str))
        with suppress(KeyError, TypeError, ValueError):
            record |= json.loads(record[EXTRA])
        keys |= {name for name in record if key_digest(record, name) == digest}
    return keys
