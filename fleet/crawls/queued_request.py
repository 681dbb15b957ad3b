"""Reading a queued request without unpickling it.

Anyone who can write to Redis can queue a pickle that runs code. Here its opcodes are only
followed for the text, numbers and dicts that they build, and all else becomes None.
"""

import json
import pickletools
import re
from contextlib import suppress
from typing import Any

from w3lib.url import safe_url_string

from fleet.seeds.urls import has_scheme, is_ordinary_url

_PLAIN_TYPES = {
    pickletools.pyunicode,
    pickletools.pybytes_or_str,
    pickletools.pyint,
    pickletools.pyinteger_or_bool,
}
_LEADING_URL = re.compile(rb'\s*\{\s*"url"\s*:\s*("(?:[^"\\]|\\.)*")')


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
