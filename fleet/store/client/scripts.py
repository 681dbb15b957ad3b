"""Runs the Lua files in store/lua. A line `-- include x` stands for the file shared/x.lua.

If that file ends by returning some of its names, it keeps the others to itself. Lua allows a script
only 200 names at its top level, and each makes every call slower.
"""

import hashlib
import re
import secrets
from collections.abc import Sequence
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from redis import Redis
from redis.exceptions import NoScriptError, ResponseError

_FOLDER = Path(__file__).parents[1] / "lua"
_INCLUDE = re.compile(r"^-- include (\w+)$", re.MULTILINE)
_EXPORTS = re.compile(r"^return ([\w,\s]+)\Z", re.MULTILINE)
# What `join` in shared/batching.lua puts between entries. Random, so that no entry has it in it.
SEPARATOR = b"\xff" + secrets.token_urlsafe(9).encode()
_is_kvrocks: WeakKeyDictionary[Redis, bool] = WeakKeyDictionary()


def run(client: Redis, name: str, keys: Sequence[str], args: Sequence[Any] = ()) -> Any:
    """Run a script such as "crawl/sync". Pass "" for a key that the spider does not have."""
    source, digest = _load(name)
    # A Cluster or an ACL would refuse an empty name, so make up an unused one from the last key.
    keys = [key or f"{keys[-1]}:absent" for key in keys]
    try:
        return _atomically(client, "EVALSHA", digest, len(keys), *keys, *args)
    except NoScriptError:
        return _atomically(client, "EVAL", source, len(keys), *keys, *args)


def expire_later(client: Redis, index: str, key: str, seconds: int) -> None:
    """Like EXPIRE, but a full Redis can't evict the key. See lua/shared/expiry.lua."""
    run(client, "project/expire_later", [index, key], [seconds])


def split(joined: list[bytes]) -> list[bytes]:
    return list(chain.from_iterable(part.split(SEPARATOR) for part in joined))


def _atomically(client: Any, *command: Any) -> Any:
    """On Kvrocks, a script's writes are saved atomically only inside a transaction. Redis gets no
    transaction, as when full it would refuse one even for a script that frees memory."""
    if not is_kvrocks(client):
        return client.execute_command(*command)
    [reply] = client.pipeline().execute_command(*command).execute(raise_on_error=False)
    if isinstance(reply, Exception):
        raise reply
    return reply


@cache
def _load(name: str) -> tuple[str, str]:
    source = _INCLUDE.sub(lambda match: _included(match[1]), _read(name))
    if "cjson.decode" in source:
        source = f"{_included('json')}\n{source}"
    return source, hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest()


def _included(name: str) -> str:
    source = _read(f"shared/{name}")
    exports = _EXPORTS.search(source)
    return f"local {exports[1]} = (function()\n{source}end)()" if exports else source


def _read(name: str) -> str:
    return (_FOLDER / f"{name}.lua").read_text(encoding="utf-8")


def is_kvrocks(client: Redis) -> bool:
    """Apache Kvrocks does a few things another way than Redis."""
    if client not in _is_kvrocks:
        try:
            _is_kvrocks[client] = "kvrocks_version" in client.info("server")
        except ResponseError:  # INFO is forbidden, which Kvrocks has no ACL to do.
            _is_kvrocks[client] = False
    return _is_kvrocks[client]
