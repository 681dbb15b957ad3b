"""A worker's copy of the crawl's cookies. See lua/shared/cookies.lua.

A *scope* is one jar's cookies for one domain, and a *group* is those of a scope with one path.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from .lease import CookieUpdate
from .results import WorkResult

SETTING, PER_WORKER = "FLEET_COOKIES", "per_worker"
# The crawl's counters. Redis adds to all but the last.
DROPPED, SIGN_INS_DROPPED = "cookies_dropped", "sign_ins_dropped"
TOO_LARGE, NOT_SHARED = "cookies_too_large", "cookies_not_shared"

GroupId = tuple[str, str]  # Its scope and its path.


class _Change(NamedTuple):
    position: int  # In the outbox.
    claim: str
    lines: str


@dataclass(slots=True, repr=False)
class _Group:
    """It stays text until it is needed, as in a broad crawl most never are on this worker."""

    version: int = 0
    lines: str = ""
    is_sign_in: bool = False


class CookieReplica:
    """What Redis last said of each group, overlaid with this worker's unconfirmed changes.

    `send` adds a result to the outbox, and returns how many have been added in all. A claim may be
    started only while `is_current`: the copy then has all that Redis had when it gave the claim.
    """

    def __init__(self, send: Callable[[WorkResult], int]) -> None:
        self._send = send
        self._scopes: dict[str, dict[str, _Group]] = {}
        self._oldest_first: OrderedDict[GroupId, _Group] = OrderedDict()
        self._unconfirmed: dict[GroupId, list[_Change]] = {}
        self._renew_before = 0
        self.version = 0
        self.is_current = False

    def __bool__(self) -> bool:
        return bool(self._scopes)

    def paths(self, scope: str) -> Collection[str]:
        return self._scopes.get(scope, ())

    def cookies(self, scope: str, path: str) -> dict[str, str]:
        """Each cookie's fields, by its name."""
        group = self._scopes.get(scope, {}).get(path) or _Group()
        text = group.lines + "".join(c.lines for c in self._unconfirmed.get((scope, path), ()))
        latest = dict(line.split("\t") for line in text.splitlines())
        return {name: fields for name, fields in latest.items() if fields}

    def change(
        self, scope: str, path: str, cookies: Mapping[str, str], claim: str, *, signs_in: bool
    ) -> None:
        """Empty fields delete a cookie. Redis refuses the change if `claim` has been lost."""
        self._scopes.setdefault(scope, {}).setdefault(path, _Group()).is_sign_in |= signs_in
        lines = "".join(f"{name}\t{fields}\n" for name, fields in cookies.items())
        position = self._send(WorkResult.cookies(f"{scope}\t{path}", signs_in, lines).under(claim))
        self._unconfirmed.setdefault((scope, path), []).append(_Change(position, claim, lines))

    def use(self, scope: str, path: str, *, signs_in: bool) -> None:
        """Keep a group from being dropped. That takes a write only when it is in danger."""
        group = self._scopes[scope][path]
        is_old = group.version < self._renew_before and (scope, path) not in self._unconfirmed
        if is_old or (signs_in and not group.is_sign_in):
            self.change(scope, path, {}, "", signs_in=signs_in)

    def follow(
        self, asked_since: int | None, update: CookieUpdate | None, *, is_void: bool, confirmed: int
    ) -> set[GroupId]:
        """Take in a call's answer, and return the groups that may have changed."""
        changed = self._start_over() if is_void else set()
        if asked_since is None:
            return changed
        if update is None or asked_since != self.version:
            self.is_current = False
            return changed
        self.version, self.is_current = update.version, update.is_complete
        if update.renew_before is not None:
            self._renew_before = update.renew_before

        arrived = {self._receive(*group) for group in update.groups}
        changed |= arrived
        if not update.is_complete:  # A group that seems gone may be in a later answer.
            return changed | self._confirm(arrived & self._unconfirmed.keys(), confirmed)
        changed |= self._confirm(list(self._unconfirmed), confirmed)
        while (
            self._oldest_first and next(iter(self._oldest_first.values())).version < update.oldest
        ):
            group_id, group = self._oldest_first.popitem(last=False)
            group.lines, group.is_sign_in = "", False
            self._forget_if_gone(group_id)
            changed.add(group_id)
        return changed

    def _start_over(self) -> set[GroupId]:
        """Redis refuses what was sent under the lost claims, and may have lost writes itself."""
        self.version, self.is_current = 0, False
        for group in self._oldest_first.values():
            group.version = 0
        for changes in self._unconfirmed.values():
            changes[:] = [change for change in changes if not change.claim]
        return set(self._unconfirmed)

    def _receive(self, name: bytes, version: int, stored: bytes) -> GroupId:
        scope, _, path = name.decode().rpartition("\t")
        group = _Group(version, stored[1:].decode(), stored.startswith(b"s"))
        self._scopes.setdefault(scope, {})[path] = self._oldest_first[scope, path] = group
        self._oldest_first.move_to_end((scope, path))
        return scope, path

    def _confirm(self, group_ids: Collection[GroupId], confirmed: int) -> set[GroupId]:
        for group_id in group_ids:
            changes = self._unconfirmed.pop(group_id)
            if later := [change for change in changes if change.position > confirmed]:
                self._unconfirmed[group_id] = later
            self._forget_if_gone(group_id)
        return set(group_ids)

    def _forget_if_gone(self, group_id: GroupId) -> None:
        if group_id not in self._oldest_first and group_id not in self._unconfirmed:
            scope, path = group_id
            del self._scopes[scope][path]
            if not self._scopes[scope]:
                del self._scopes[scope]
