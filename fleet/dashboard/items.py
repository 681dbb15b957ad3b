"""A stored item as a few short fields, even if only its beginning was read."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from fleet.store.crawl.history import StoredItem

SHOWN_FIELDS = 20
SHOWN_CHARACTERS = 300
# The cut may have split an escape, or a password, which could then not be recognised.
_DROPPED_AT_CUT = 200
_FIELD_NAME = re.compile(r'\s*[{,]\s*"((?:[^"\\]|\\.)*)"\s*:\s*')
_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')


@dataclass(frozen=True)
class Item:
    """One that is no JSON object has a single field with no name."""

    fields: list[tuple[str, str]]
    size: int
    shortened: bool


def preview(stored: StoredItem, redact: Callable[[str], str]) -> Item:
    text = stored.beginning.decode(errors="replace")
    fields = [(redact(name), redact(value)) for name, value in _fields(text)]
    if is_cut := stored.size > len(stored.beginning):
        name, value = fields[-1]
        fields[-1] = (name, f"{value[:-_DROPPED_AT_CUT]}…")
    shown = [(_shorten(name), _shorten(value)) for name, value in fields[:SHOWN_FIELDS]]
    return Item(shown, stored.size, is_cut or shown != fields)


def _fields(text: str) -> Iterator[tuple[str, str]]:
    """One at a time, as a JSON parser gives nothing of a string that has no end."""
    position, decoder = 0, json.JSONDecoder()
    while field := _FIELD_NAME.match(text, position):
        name = _unescape(field[1])
        try:
            value, position = decoder.raw_decode(text, field.end())
        except (ValueError, RecursionError):
            yield name, _unescape(text[field.end() :].removeprefix('"'))
            return
        yield name, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    if not position:
        yield "", _unescape(text)


def _unescape(text: str) -> str:
    return _ESCAPES.sub(lambda escapes: json.loads(f'"{escapes[0]}"'), text)


def _shorten(text: str) -> str:
    return text if len(text) <= SHOWN_CHARACTERS else f"{text[:SHOWN_CHARACTERS]}…"
