"""Turning list entries, whatever they hold, into records and lines of JSON."""

import base64
import hashlib
import json
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

Record = dict[str, Any]

# The fields that hold an entry which is not a JSON object.
WRAPPERS = ("_value", "_raw", "_raw_base64")
# The field in which a database keeps, as JSON, what it could not store in place.
EXTRA = "_extra"

_DIVIDER = secrets.randbits(56)


@dataclass(frozen=True)
class Batch:
    """`verbatim` is the records as they were stored, if each was one line of valid JSON."""

    id: str
    records: list[Record]
    verbatim: list[bytes] | None = None

    @classmethod
    def parse(cls, id: str, entries: list[bytes]) -> "Batch":
        if records := _parse_together(entries):
            return cls(id, records, entries)
        return cls(id, [parse_entry(entry) for entry in entries])

    def lines(self) -> list[bytes]:
        return self.verbatim or [encode(to_json(record)) for record in self.records]

    def with_fields(self, fields: Sequence[str]) -> "Batch":
        picked = [
            {name: record.get(name) for name in fields}
            | {name: record[name] for name in WRAPPERS if name in record}
            for record in self.records
        ]
        return Batch(self.id, picked)


def parse_entry(entry: bytes) -> Record:
    try:
        text = entry.decode()
    except UnicodeDecodeError:
        return {"_raw_base64": base64.b64encode(entry).decode()}
    try:
        value = _LENIENT.decode(text)
    except (ValueError, RecursionError):
        return {"_raw": text}
    return value if isinstance(value, dict) else {"_value": value}


def to_json(value: Any) -> str:
    return _ENCODER.encode(value)


def to_text(value: Any) -> str:
    return value if isinstance(value, str) else to_json(value)


def encode(text: str) -> bytes:
    """Half of a surrogate pair, which UTF-8 lacks, becomes the escape that JSON has for it."""
    return text.encode(errors="backslashreplace")


def key_digest(record: Record, key: str | None) -> str | None:
    """None for a record without a key. Such records are all kept."""
    if key is None or record.get(key) in (None, ""):
        return None
    return hashlib.sha256(encode(f"{key}\n{to_text(record[key])}")).hexdigest()


def _parse_together(entries: list[bytes]) -> list[Record] | None:
    """One call to the parser for all entries, which is several times faster than one for each.

    A random number stands between them, so broken entries can't add up to a valid array.
    """
    text = (b",%d," % _DIVIDER).join(entries)
    if b"\n" in text or b"\r" in text:
        return None
    try:
        values = _STRICT.decode(f"[{text.decode()}]")
    except (ValueError, RecursionError):
        return None
    records: list[Record] = values[::2]
    are_apart = len(records) == len(entries) and values[1::2] == [_DIVIDER] * (len(entries) - 1)
    return records if are_apart and set(map(type, records)) == {dict} else None


def _refuse(constant: str) -> NoReturn:
    raise ValueError(constant)


# Scrapy writes NaN and Infinity, which JSON does not have. They become text.
_LENIENT = json.JSONDecoder(parse_constant=str, strict=False)
_STRICT = json.JSONDecoder(parse_constant=_refuse)
_ENCODER = json.JSONEncoder(ensure_ascii=False)
