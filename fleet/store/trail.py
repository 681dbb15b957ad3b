"""What workers note for a run that is to say what changed: its items, and how each page went.

A million entries must be compared in seconds, so each is a line whose parts have fixed places.
An item's is its key, its digest, the ids of its pages, a space and its JSON. A page's is its id,
a mark, and for some marks another page's id.
"""

from __future__ import annotations

import hashlib
import json
import re
from base64 import urlsafe_b64encode
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .record import Record

# The setting that has the dumped Tracking.
TRACKING = "FLEET_CHANGES"
# The lengths of an item's key or a page's id, of the listing that ends that id, and of a digest.
ID, LISTING, DIGEST = 16, 5, 12
# The page was queued by the other page, was a duplicate of its link, or redirected to it.
LINKED, ALSO_LINKED, REDIRECTED = b"<", b"+", b">"
# It was read, the site said 404 or 410, or else it could not be read. RETRIED takes a failure back.
READ, MISSING, FAILED, RETRIED = b".", b"-", b"!", b"r"

_WORD = re.compile(r"[^\W_]+")
_PAGING = "page|p|pg|paged|start|offset|from|after|before|next|cursor|marker|token|continue"
_PAGING_PARAMETER = re.compile(rf"[?&](?:\w+_)?(?:{_PAGING})=[^&]*")
_PAGING_WORDS = {*_PAGING.split("|"), "index", "html", "htm", "php"}


@dataclass(frozen=True)
class Comparison(Record):
    """The inventory's `unique`, and its `ignore_changes`."""

    unique: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)

    def line(self, item: bytes, pages: bytes) -> bytes:
        """An item that lacks its key is known by all that is compared of it."""
        whole = _DECODER.decode(item.decode())
        compared = _canonical(self._without_ignored(whole))
        values = [_values_at(whole, path) for path in self.unique]
        key = _hash(_canonical(values) if all(values) else compared, ID)
        return b"%b%b%b %b" % (key, _hash(compared, DIGEST), pages, item)

    def before(self, old: bytes, new: bytes) -> dict[str, Any]:
        """The old value of each field that differs. One that is new had None."""
        was, now = (self._without_ignored(_DECODER.decode(each.decode())) for each in (old, new))
        both = was.keys() & now.keys()
        values = json.loads(old)
        return {
            name: values.get(name)
            for name in was | now
            if name not in both or not _is_same(was[name], now[name])
        }

    def _without_ignored(self, item: Any) -> Any:
        for path in self.ignored:
            item = _without(item, path)
        return item


@dataclass(frozen=True)
class Tracking(Record):
    """Fixed when the run is made. A run with dates in its arguments `sees_a_window` of the site."""

    comparison: Comparison
    seeded_from: str = ""
    sees_a_window: bool = False

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Tracking | None:
        if TRACKING not in settings:
            return None
        values = json.loads(settings[TRACKING])
        return cls.from_fields(
            values | {"comparison": Comparison.from_fields(values["comparison"])}
        )

    @property
    def start(self) -> bytes:
        """Stands for the page that leads to the start URLs. Other seeds have another."""
        return page_id(b"start " + self.seeded_from.encode(), "start:")

    @property
    def no_page(self) -> bytes:
        """Stands for the page of an item that came from none, as when the spider closed."""
        return page_id(b"none " + self.seeded_from.encode(), "none:")


def page_id(fingerprint: bytes, url: str) -> bytes:
    """The pages of one listing have ids that end alike: their URLs differ only in the paging."""
    words = filter(str.isalpha, _WORD.findall(_PAGING_PARAMETER.sub("", url.lower())))
    listing = " ".join(word for word in words if word not in _PAGING_WORDS)
    return _hash(fingerprint, ID - LISTING) + _hash(listing.encode(), LISTING)


def _hash(data: bytes, length: int) -> bytes:
    return urlsafe_b64encode(hashlib.blake2b(data, digest_size=12).digest())[:length]


def _canonical(value: Any) -> bytes:
    return _ENCODER.encode(value).encode()


def _is_same(old: Any, new: Any) -> bool:
    """Python's own == takes true for 1, and no NaN for another."""
    if type(old) is type(new) and isinstance(old, str | int):
        return bool(old == new)
    return _canonical(old) == _canonical(new)


def _without(value: Any, path: str) -> Any:
    if isinstance(value, list):
        return [_without(element, path) for element in value]
    if not isinstance(value, dict):
        return value
    rest = {name: inner for name, inner in value.items() if name != path}
    name, _, inner_path = path.partition(".")
    return rest | {name: _without(rest[name], inner_path)} if inner_path and name in rest else rest


def _values_at(value: Any, path: str) -> list[Any]:
    """Those that are filled, as `unique` finds them in the item before it is JSON."""
    if isinstance(value, list):
        return [each for element in value for each in _values_at(element, path)]
    if not isinstance(value, dict):
        return []
    if path in value:  # A name may have dots of its own.
        return [value[path]] if _is_filled(value[path]) else []
    name, _, rest = path.partition(".")
    return _values_at(value.get(name), rest) if rest else []


def _is_filled(value: Any) -> bool:
    if isinstance(value, list | dict):
        return any(map(_is_filled, value.values() if isinstance(value, dict) else value))
    return bool(value.strip()) if isinstance(value, str) else value is not None and value == value


def _number(text: str) -> float:
    """JSON has one kind of number, so 1.0 is 1."""
    return int(number) if (number := float(text)).is_integer() else number


_DECODER, _ENCODER = json.JSONDecoder(parse_float=_number), json.JSONEncoder(sort_keys=True)
