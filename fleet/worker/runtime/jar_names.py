"""A name for a `meta["cookiejar"]` key, by which workers can share its jar."""

import hashlib
import pickle
from collections.abc import Hashable
from copy import copy
from dataclasses import fields, is_dataclass
from functools import lru_cache
from numbers import Real
from typing import Any


def jar_name(key: Hashable) -> str | None:
    """The same for equal keys in any process. None for a key that no other process can equal."""
    try:
        return "" if key is None else _name(key)
    except Exception:  # Hashing and pickling run the project's code.
        return None


@lru_cache(1000)
def _name(key: Hashable) -> str:
    """A digest, as a key may hold a password."""
    return hashlib.blake2b(_spelled(key).encode(), digest_size=12).hexdigest()


def _spelled(key: Any) -> str:
    if isinstance(key, str | bytes):  # Also a subclass, such as an enum, which equals its value.
        return str.__repr__(key) if isinstance(key, str) else bytes.__repr__(key)
    if isinstance(key, Real):
        return str(int(key) if key % 1 == 0 else float(key))  # type: ignore[call-overload]
    if isinstance(key, tuple):
        return f"({','.join(map(_spelled, key))})"
    if isinstance(key, frozenset):
        return f"{{{','.join(sorted(map(_spelled, key)))}}}"
    if is_dataclass(key) and copy(key) == key:
        values = tuple(getattr(key, each.name) for each in fields(key) if each.compare)
        return type(key).__qualname__ + _spelled(values)
    pickled = pickle.dumps(key, protocol=4)
    if pickle.loads(pickled) != key:
        raise ValueError("it equals only itself")
    return repr(pickled)
