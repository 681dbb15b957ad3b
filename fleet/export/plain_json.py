"""Whether entries can be passed on as they are. This check is most of an export's work."""

import json
import secrets
from importlib.util import find_spec
from typing import Any, NoReturn

_HAS_ORJSON = find_spec("orjson") is not None
_DIVIDER = secrets.randbits(56)


def are_plain_objects(entries: list[bytes]) -> bool:
    """True if each is a valid JSON object on one line."""
    text = b"".join(entries)
    if b"\n" in text or b"\r" in text:
        return False
    try:
        values = _parse_with_orjson(entries) if _HAS_ORJSON else _parse_together(entries)
        return set(map(type, values)) == {dict}
    except (ValueError, RecursionError):
        return False


def _parse_with_orjson(entries: list[bytes]) -> "map[Any]":
    import orjson

    return map(orjson.loads, entries)


def _parse_together(entries: list[bytes]) -> list[Any]:
    """One call to the parser for all entries, which is faster than one for each.

    A random number stands between them, so broken entries can't add up to a valid array.
    """
    text = (b",%d," % _DIVIDER).join(entries).decode()
    values: list[Any] = _STRICT.decode(f"[{text}]")
    if len(values) != 2 * len(entries) - 1 or values[1::2] != [_DIVIDER] * (len(entries) - 1):
        raise ValueError("An entry is not one whole value.")
    return values[::2]


def _refuse(constant: str) -> NoReturn:
    raise ValueError(constant)


_STRICT = json.JSONDecoder(parse_constant=_refuse)
