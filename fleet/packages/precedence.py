"""The order in which indexes and --find-links are asked. A name comes only from the first that has
it, so any that may have private packages must come before any where a stranger can publish."""

from collections.abc import Collection, Iterable

from requests.utils import get_netrc_auth

from fleet.packages.indexes import (
    PYPI,
    SOURCES,
    Index,
    Kind,
    local_path,
    of_this_machine,
    possible_caches,
    read_toml,
)
from fleet.packages.lock import Lock
from fleet.packages.requirements import Requirements
from fleet.packages.uv import Uv, UvError, indexes_of, uv_for

_PRIVATE, _MIRROR_WITH_LOGIN, _MIRROR, _PYPI = range(4)


def as_configured(project: list[Index], machine: list[Index]) -> list[Index]:
    """The project's, this machine's, and PyPI if no default index takes its place."""

    def of(indexes: list[Index], *kinds: Kind) -> list[Index]:
        return [i for kind in kinds for i in indexes if i.kind == kind and not i.is_pypi]

    asked = [*of(project, *SOURCES), *of(machine, "links", "extra")]
    adds_pypi = any(each.is_pypi and each.kind == "extra" for each in (*project, *machine))
    if adds_pypi or not of(project, "default"):
        mirror = of([each for each in machine if each.kind == "default"][:1], "default")
        asked += mirror + [Index(PYPI, "default")] * (adds_pypi or not mirror)
    return list(dict.fromkeys(asked))


class Precedence:
    def __init__(self, wanted: Requirements) -> None:
        self._wanted = wanted
        own, machine = indexes_of(wanted), of_this_machine()
        self._options = [each for each in (*own, *machine) if each.kind not in SOURCES]
        self._folders = [each for each in possible_caches() if each in machine]
        asked = as_configured(own, [each for each in machine if each not in self._folders])
        has_choice = len(asked) + len(self._folders) > 1
        ranks = {each: self._rank(each) if has_choice else _PRIVATE for each in asked}
        self._private = [each for each in asked if ranks[each] == _PRIVATE]
        self._public = sorted((i for i in asked if i not in self._private), key=ranks.__getitem__)

    def order_for(self, names: Collection[str]) -> list[Index]:
        """A folder that has only copies of these goes last, or it would hide other versions."""
        own = [each for each in self._folders if self._public and self._has_own(each, names)]
        copies = [each for each in self._folders if each not in own]
        return [*self._private, *own, *self._public, *copies, *self._options]

    def _rank(self, index: Index) -> int:
        """An index that has pip mirrors PyPI. One with a login may well add packages of its own."""
        if index.is_pypi or index.kind == "links":
            return _PYPI if index.is_pypi else _PRIVATE
        with uv_for(Lock(indexes=[index, *self._options]), self._wanted.folder, self._wanted) as uv:
            try:
                _hashes_of(uv, ["pip"])
            except UvError:
                return _PRIVATE
            url = uv.access.signed(index.url)
        return _MIRROR_WITH_LOGIN if "@" in url or get_netrc_auth(url) else _MIRROR

    def _has_own(self, folder: Index, names: Collection[str]) -> bool:
        wanted = self._wanted
        try:
            with uv_for(Lock(indexes=[folder]), wanted.folder, wanted) as uv:
                place = local_path(uv.asked[0]) or wanted.folder
                if not (held := [name for name in names if name and (place / name).is_dir()]):
                    return False
                local = _hashes_of(uv, held)
            with uv_for(Lock(indexes=[*self._public, *self._options]), wanted.folder, wanted) as uv:
                public = _hashes_of(uv, local)
        except UvError:
            return True
        return not all(hashes & public.get(pin, set()) for pin, hashes in local.items())


def _hashes_of(uv: Uv, lines: Iterable[str]) -> dict[str, set[str]]:
    """Of the wheels of each `name==version` that they lead to. Nothing is built or run."""
    result = uv.scratch / "pylock.toml"
    options = ("--universal", "--no-deps", "--no-build", "--no-config", "-o", result)
    uv.run("pip", "compile", "-", *options, lines=lines)
    return {
        f"{each['name']}=={each['version']}": {
            digest for file in each["wheels"] for digest in file.get("hashes", {}).values()
        }
        for each in read_toml(result)["packages"]
    }
