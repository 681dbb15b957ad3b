"""What is in a crawl's queue, and what its keys cost."""

import json
import math
import pickletools
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from w3lib.url import safe_url_string

from fleet.context import Context
from fleet.crawls.view import CrawlView
from fleet.seeds.urls import has_scheme, is_ordinary_url
from fleet.store.crawl.clearing import every_key
from fleet.store.crawl.frontier import Entry, QueuePeek, memory_of, size_keys

TOP_DOMAINS = 10
# The URL comes first in a request, and Scrapy drops those over 2,083 characters by default.
URL_BYTES = 4_000
_PLAIN_TYPES = {
    pickletools.pyunicode,
    pickletools.pybytes_or_str,
    pickletools.pyint,
    pickletools.pyinteger_or_bool,
}
_LEADING_URL = re.compile(rb'\s*\{\s*"url"\s*:\s*("(?:[^"\\]|\\.)*")')


@dataclass(frozen=True)
class QueuedRequest:
    """None is what could not be read."""

    url: str | None
    method: str | None
    callback: str | None
    priority: int | None
    depth: int | None
    is_seed: bool = False


@dataclass(frozen=True)
class Domain:
    domain: str
    count: int


@dataclass(frozen=True)
class Sample:
    """`only_ends` and `only_front` say that the rest of a long queue was out of reach."""

    size: int
    unreadable: int
    only_ends: bool
    only_front: bool
    distinct_domains: int
    domains: list[Domain]
    of_parked: bool = False


@dataclass(frozen=True)
class KeyUse:
    role: str
    key: str
    type: str
    entries: int | None
    bytes: int | None


def key_uses(view: CrawlView) -> list[KeyUse]:
    """The spider's keys, then those of fleet's that can grow large and exist."""
    client, names = view.crawl.fleet.store.client, view.crawl.fleet.store.names.crawl(view.crawl.id)
    growing = [key for key in names.for_scripts if key not in (names.state, names.workers)]
    growing += [names.accepted, names.saved_queue, names.saved_dupefilter, *names.cookies]
    roles = [*every_key(view.keys), *(("fleet", key) for key in growing)]
    every = [key for _, key in roles]
    found = zip(roles, size_keys(client, every), memory_of(client, every), strict=True)
    return [
        KeyUse(role, key, size.type, view.entries_in(size), memory)
        for (role, key), size, memory in found
        if role != "fleet" or size.type != "none"
    ]


def own_requests(view: CrawlView) -> list[Entry]:
    """The newest of those that a run's lone worker keeps in the project's scheduler."""
    lines = view.crawl.records.own_sample() if view.counts.own_requests else []
    return [Entry(line, -(_whole(read_request(line).get("priority")) or 0)) for line in lines]


def next_work(
    view: CrawlView,
    peek: QueuePeek,
    order: str | None,
    count: int,
    max_bytes: int,
    own: Sequence[Entry] = (),
) -> list[QueuedRequest]:
    """Among equals, parked work is first, as the rest has yet to be parked behind it."""
    entries = view.crawl.records.lines.next(count, max_bytes) if view.counts.parked else []
    entries += [(entry, False) for entry in (*peek.next(count, order, max_bytes), *own)]
    entries.sort(key=lambda each: each[0].score or 0)
    return [
        (_describe_seed if is_seed else describe_request)(view.crawl.fleet, entry)
        for entry, is_seed in entries[:count]
    ]


def _describe_seed(fleet: Context, entry: Entry) -> QueuedRequest:
    url = read_url(entry.beginning, is_seed=True) or entry.beginning.decode(errors="replace")
    return QueuedRequest(fleet.inventory.redact(url), None, None, None, None, is_seed=True)


def describe_request(fleet: Context, entry: Entry) -> QueuedRequest:
    fields = read_request(entry.beginning)
    url, meta = _text(fields.get("url")), fields.get("meta")
    priority = _whole(fields.get("priority"))
    if entry.score is not None and math.isfinite(entry.score):
        priority = _whole(-int(entry.score))
    return QueuedRequest(
        url=url and fleet.inventory.redact(url),
        method=_text(fields.get("method")),
        callback=_text(fields.get("callback")),
        priority=priority,
        depth=_whole(meta.get("depth")) if isinstance(meta, dict) else None,
    )


def sample_domains(peek: QueuePeek, size: int, own: Sequence[Entry] = ()) -> Sample:
    entries = [*peek.sample(size, URL_BYTES), *own][:size]
    counts = Counter(filter(None, map(_domain, entries)))
    ranked = sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))
    return Sample(
        size=len(entries),
        unreadable=len(entries) - counts.total(),
        only_ends=peek.reaches_only_ends,
        only_front=peek.reaches_only_front or bool(own),
        distinct_domains=len(counts),
        domains=[Domain(*pair) for pair in ranked[:TOP_DOMAINS]],
    )


def parked_domains(view: CrawlView) -> Sample:
    """Exact, from the sites' counters."""
    lines = view.crawl.records.lines
    domains = [Domain(*pair) for pair in lines.longest(TOP_DOMAINS).items()]
    domains.sort(key=lambda each: (-each.count, each.domain))
    return Sample(view.counts.parked, 0, False, False, lines.count(), domains, of_parked=True)


def _domain(entry: Entry) -> str | None:
    try:
        return urlsplit(_text(read_request(entry.beginning).get("url")) or "").hostname
    except ValueError:
        return None


def _text(value: Any) -> str | None:
    return value if isinstance(value, str) else None


def _whole(value: Any) -> int | None:
    return value if type(value) is int and value.bit_length() < 64 else None


# Anyone who can write to Redis can queue a pickle that runs code. So none is unpickled: its opcodes
# are only followed for the text, numbers and dicts that they build, and all else becomes None.


def read_request(data: bytes) -> dict[str, Any]:
    """The fields in a pickle or in JSON, as far as `data` goes. None of them can be trusted."""
    return _read_json(data) if data.lstrip().startswith(b"{") else _read_pickle(data)


def read_url(data: bytes, *, is_seed: bool) -> str | None:
    """As a request would have it. None for a seed in a format of the spider's own."""
    if not is_seed:
        url = _leading_url(data) or read_request(data).get("url")
        return url if isinstance(url, str) else None
    is_json = data.lstrip().startswith(b"{")
    url = _read_json(data).get("url") if is_json else data.decode(errors="replace").strip()
    if isinstance(url, str) and has_scheme(url):
        with suppress(ValueError):
            return url if is_ordinary_url(url) else safe_url_string(url)
    return None


def _leading_url(data: bytes) -> Any:
    """Scrapy pickles the URL first, and stopping there is much faster than reading on."""
    with suppress(ValueError, OverflowError):
        opcodes = pickletools.genops(data)
        texts = (text for opcode, text, _ in opcodes if opcode.name.endswith("UNICODE"))
        return next(texts, None) == "url" and next(texts, None)
    return None


def _read_json(data: bytes) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        return dict(json.loads(data))
    with suppress(ValueError):
        if url := _LEADING_URL.match(data):
            return {"url": json.loads(url[1])}
    return {}


def _read_pickle(data: bytes) -> dict[str, Any]:
    stacks: list[list[Any]] = [[]]  # Each mark opens another.
    memo: dict[int, Any] = {}
    with suppress(ValueError, LookupError, OverflowError):
        for opcode, argument, _ in pickletools.genops(data):
            if opcode.name != "STOP":
                _follow(opcode, argument, stacks, memo)
    if not (stacks and stacks[0] and isinstance(request := stacks[0][0], dict)):
        return {}
    # In a pickle that was cut short, the fields so far still wait behind their mark.
    return request | _as_dict(stacks[1]) if len(stacks) > 1 else request


def _follow(
    opcode: pickletools.OpcodeInfo, argument: Any, stacks: list[list[Any]], memo: dict[int, Any]
) -> None:
    name, stack = opcode.name, stacks[-1]
    if name == "MARK":
        stacks.append([])
    elif name == "MEMOIZE":
        memo[len(memo)] = stack[-1]
    elif name in ("PUT", "BINPUT", "LONG_BINPUT"):
        memo[argument] = stack[-1]
    elif name in ("GET", "BINGET", "LONG_BINGET"):
        stack.append(memo[argument])
    elif name in ("EMPTY_DICT", "DICT"):
        items = _as_dict(stacks.pop()) if name == "DICT" else {}
        stacks[-1].append(items)
    elif name in ("SETITEM", "SETITEMS"):
        items = _as_dict(stacks.pop() if name == "SETITEMS" else [stack.pop(-2), stack.pop()])
        if isinstance(target := stacks[-1][-1], dict):
            target.update(items)
    else:
        taken = opcode.stack_before
        if pickletools.markobject in taken:
            stacks.pop()
            taken = taken[: taken.index(pickletools.markobject)]
        for _ in taken:
            stacks[-1].pop()
        stacks[-1] += [argument if kind in _PLAIN_TYPES else None for kind in opcode.stack_after]


def _as_dict(flat: list[Any]) -> dict[str, Any]:
    pairs = zip(flat[::2], flat[1::2], strict=False)
    return {key: value for key, value in pairs if isinstance(key, str)}
