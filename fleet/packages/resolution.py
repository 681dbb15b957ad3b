"""Choosing one file of each package for each kind of host. All ways lead through pylock.toml."""

import re
from collections.abc import Collection, Iterable, Iterator
from fnmatch import fnmatch
from itertools import dropwhile
from pathlib import Path
from typing import Any

import tomli_w
from packaging import pylock
from packaging.markers import UndefinedComparison
from packaging.version import Version

from fleet.errors import FleetError, UsageError
from fleet.inventory.variables import VariableError
from fleet.packages.indexes import (
    SOURCES,
    Index,
    without_logins,
)
from fleet.packages.lock import ONLY_EXTRA, Lock, Pin
from fleet.packages.platforms import BY_HAND, Platform
from fleet.packages.portable import Reader, inputs_of
from fleet.packages.precedence import Precedence
from fleet.packages.requirements import Line, Requirements, first_unmet, outdated
from fleet.packages.uv import OTHER_VERSIONS, Uv, UvError, no_wheel, uv_for
from fleet.store.advice import OLDEST_REDIS_PY, OLDEST_SCRAPY, OLDEST_SCRAPY_REDIS

_BAD_LINE = re.compile("Couldn't parse requirement|Unexpected '|Distribution not found at: file:")
# uv is given the lines without their comments, so its positions are not the file's.
_PLACE_IN_INPUT = re.compile(r" in `-` at position \d+|: -:\d+:\d+")
_OLDEST = {"scrapy": OLDEST_SCRAPY, "redis": OLDEST_REDIS_PY, "scrapy-redis": OLDEST_SCRAPY_REDIS}


def resolve(
    requirements: Requirements | None,
    platforms: Iterable[Platform],
    previous: Lock | None = None,
    *,
    extra: Collection[str] = (),
    upgrade: bool = False,
) -> Lock:
    """The versions of `previous` stay while the requirements allow them, unless `upgrade`.

    If they have not changed, it is returned itself, and neither an index nor `platforms` is asked.
    `extra` are fleet's own requirements, which never change a version that the project has locked.
    """
    wanted = requirements or Requirements(Path.cwd(), Path(ONLY_EXTRA))
    if wanted.refusal:
        raise wanted.refusal
    previous = previous if previous and not upgrade else Lock()
    if previous.inputs == inputs_of(wanted, previous.local, extra):
        return previous

    precedence, kinds = Precedence(wanted), {each.key: each for each in platforms}

    def lock_from(indexes: list[Index]) -> Lock:
        lock = Lock(
            file=wanted.file.name,
            folder=str(wanted.folder),
            indexes=list(dict.fromkeys(index.concealed() for index in indexes)),
            is_complete=wanted.is_complete,
            extra=list(extra),
        )
        with uv_for(lock, wanted.folder, wanted) as uv:
            for key, kind in kinds.items():
                lock.sets[key] = _Resolver(uv, kind, previous.nearest(kind)).first_set(wanted)
        return lock

    names = {line.name for line in wanted.lines}
    lock = lock_from(order := precedence.order_for(() if wanted.is_pylock else names))
    if not wanted.is_pylock:
        # Only now is it known what they need in turn.
        if (better := precedence.order_for(names | set(lock.versions))) != order:
            lock = lock_from(better)
        lock.lines = list(_portable(wanted, lock))
    lock.inputs = inputs_of(wanted, lock.local, extra)
    return lock


def late_set(uv: Uv, platform: Platform, lock: Lock) -> list[Pin]:
    """For a kind of host that the lock has not seen. It needs none of the project's files."""
    pins = _Resolver(uv, platform, lock.nearest(platform)).late_set()
    # A missing folder matters only if another index has been asked in its place.
    sources = reversed([each for each in lock.indexes if each.kind in SOURCES])
    gone = [i.url for i in dropwhile(lambda i: not i.exists, sources) if not i.exists]
    if gone and not lock.files and (new := {pin.name for pin in pins} - set(lock.versions)):
        raise FleetError(
            f"Hosts with {platform} also need {min(new)}, and this machine lacks {gone[0]}, "
            "which must be asked for it first.",
            "Run `fleet deploy` on a machine that has that folder.",
        )
    return pins


class _Resolver:
    """For one kind of host. `known` is the set whose versions it should keep."""

    def __init__(self, uv: Uv, platform: Platform, known: list[Pin]) -> None:
        self.uv, self.lock, self.platform, self.known = uv, uv.lock, platform, known
        self._reader = Reader(uv, platform)

    def first_set(self, wanted: Requirements) -> list[Pin]:
        if wanted.is_pylock:
            self.lock.files = self.lock.files or self._read_lock(wanted)
            return self._finish(self._select(self.lock.files))
        if wanted.file.name == "pyproject.toml" and not wanted.lines[0].place:
            others = [line for line in wanted.lines if line.name not in wanted.with_sources]
            return self._resolve([], [wanted.file], [], others)
        lines = [
            line.at(line.place and self._reader.buildable(line.place)) for line in wanted.lines
        ]
        return self._resolve(lines, [], wanted.constraints, wanted.lines)

    def late_set(self) -> list[Pin]:
        if self.lock.files:
            return self._finish(self._select(self.lock.files))
        lines = [*self.lock.lines, *self._direct(self.known)]
        limits = [] if self.lock.is_complete else _as_constraints(self.known)
        own, hashed = [Line(text) for text in self.lock.lines], []
        for pin in self.known:
            self.uv.address(pin)  # Without its folder, an index's package would stand in.
            if pin.hash and (pin.is_direct or pin.url.endswith("-any.whl")):
                hashed.append(Line(f"{pin.name} --hash={pin.hash}"))
        try:
            return self._resolve(lines, [], limits, own, hashed)
        except VariableError:
            raise
        except FleetError as error:
            step = f"{error.next_step} {OTHER_VERSIONS}"
            raise FleetError(error.cause, step) from None

    def _read_lock(self, wanted: Requirements) -> dict[str, Any]:
        file = wanted.file
        if file.name == "uv.lock":
            file = self.uv.new_folder() / "pylock.toml"
            options = ("--frozen", "--no-default-groups", "--no-emit-project")
            try:
                self.uv.run("export", *options, "--output-file", file)
            except UvError as error:
                raise UsageError(f"Can't read {wanted.file}: {error}\n", "Run `uv lock`.") from None
        files = self._reader.read(file)
        versions = [(each["name"], each.get("version", "")) for each in files["packages"]]
        if unmet := first_unmet(wanted.lines, versions):
            raise outdated(wanted.file, unmet)
        return files

    def _resolve(
        self,
        lines: list[str],
        sources: list[Path],
        constraints: list[str],
        own: list[Line],
        hashed: Iterable[Line] = (),
    ) -> list[Pin]:
        """`own` are the project's lines, for their indexes and hashes. `hashed` add only hashes."""
        options: list[str | Path] = [*sources, *self._bindings(own)]
        if self.lock.is_complete:
            files = self._compile(lines, constraints, *options, "--no-deps")
        else:
            files = self._compile([*lines, *self.lock.extra], constraints, *options)
        _keep_hashed(files, [*own, *hashed], self.lock.file)
        return self._finish(self._select(files))

    def _finish(self, pins: list[Pin]) -> list[Pin]:
        if self.lock.extra and (self.lock.is_complete or self.lock.files):
            files = self._compile([*self.lock.extra, *self._direct(pins)], _as_constraints(pins))
            pins = list({pin.name: pin for pin in (*self._select(files), *pins)}.values())
        if old := next(filter(_is_too_old, pins), None):
            name, oldest = "Scrapy" if old.name == "scrapy" else old.name, _OLDEST[old.name]
            raise UsageError(
                f"{self.lock.file} leads to {name} {old.version}, and fleet needs {oldest} "
                "or later.",
                f"Require {old.name}>={oldest}, and deploy again.",
            )
        return sorted(pins, key=lambda pin: pin.name)

    def _direct(self, pins: list[Pin]) -> list[str]:
        return [f"{pin.name} @ {self.uv.address(pin)}" for pin in pins if pin.is_direct]

    def _compile(
        self, lines: list[str], constraints: list[str], *options: str | Path
    ) -> dict[str, Any]:
        folder = self.uv.new_folder()
        result, limits = folder / "pylock.toml", folder / "constraints.txt"
        result.write_text(tomli_w.dumps(self._preferences()), "utf-8")
        limits.write_text(without_logins("\n".join(constraints)), "utf-8")
        try:
            self.uv.pip(
                "compile", self.platform, "-", *options, "-c", limits, "-o", result, lines=lines
            )
        except UvError as error:
            if _BAD_LINE.match(error.cause):
                cause = _PLACE_IN_INPUT.sub("", error.cause)
                raise UsageError(
                    f"{self.lock.file} has a mistake: {cause}\n", "Correct that line."
                ) from None
            raise FleetError(
                f"{self.lock.file} can't be met for {self.platform}: {error}\n",
                "Require versions that the index has for such hosts, check its address and login, "
                f"or {BY_HAND}.",
            ) from None
        return self._reader.read(result)

    def _preferences(self) -> dict[str, Any]:
        """uv keeps the versions and commits that it finds in the file which it is to write."""
        packages: list[dict[str, Any]] = []
        for pin in self.known:
            if pin.url.startswith("git+"):
                url, _, commit = pin.url[4:].partition("#")[0].rpartition("@")
                vcs = {"type": "git", "url": url, "commit-id": commit}
                vcs |= {"requested-revision": pin.revision} if pin.revision else {}
                packages.append({"name": pin.name, "vcs": vcs})
            elif not pin.is_direct:
                packages.append({"name": pin.name, "version": pin.version})
        return {"lock-version": "1.0", "created-by": "fleet", "packages": packages}

    def _bindings(self, lines: list[Line]) -> list[Path]:
        """A file which tells uv that certain packages may come only from certain indexes."""
        required, sources, indexes = [], {}, {}
        for line in lines:
            for number, index in enumerate(self.uv.access.indexes):
                patterns = (re.sub(r"[-_.]+", "-", each).lower() for each in index.packages)
                is_bound = any(fnmatch(line.name, pattern) for pattern in patterns)
                if is_bound and (each := line.requirement) and not each.url:
                    url = re.sub(r"(?<=://)[^/]+@", "", self.uv.access.expand(index.url))
                    name, layout = f"fleet{number}", "flat" if index.kind == "links" else "simple"
                    required.append(str(each))
                    sources[line.name] = {"index": name}
                    indexes[name] = {"name": name, "url": url, "format": layout, "explicit": True}
                    break
        if not required:
            return []
        project = {"name": "fleet-project", "version": "0", "dependencies": required}
        tool = {"uv": {"sources": sources, "index": list(indexes.values())}}
        file = self.uv.new_folder() / "pyproject.toml"
        file.write_text(tomli_w.dumps({"project": project, "tool": tool}), "utf-8")
        return [file]

    def _select(self, files: dict[str, Any]) -> list[Pin]:
        platform = self.platform
        try:
            lock = pylock.Pylock.from_dict(files)
            chosen = list(lock.select(environment=platform.markers, tags=platform.wheel_tags))
        except (
            pylock.PylockValidationError,
            pylock.PylockSelectError,
            UndefinedComparison,
        ) as error:
            if lacking := re.match(r"No wheel found .* package '(.+?)'", str(error)):
                raise no_wheel(
                    lacking[1], platform, f"{self.lock.file} has no source for it."
                ) from None
            raise UsageError(
                f"{self.lock.file} can't be used for {platform}: {error}.",
                "Lock the requirements for such hosts too, and deploy again.",
            ) from None
        return [_as_pin(package, file) for package, file in chosen]


def _as_pin(package: pylock.Package, file: Any) -> Pin:
    version, inner = str(package.version or ""), getattr(file, "subdirectory", None)
    suffix = f"#subdirectory={inner}" if inner else ""
    if isinstance(file, pylock.PackageVcs):
        url = f"{file.type}+{file.url}@{file.commit_id}{suffix}"
        return Pin(
            package.name, version, url, is_direct=True, revision=file.requested_revision or ""
        )
    algorithm = "sha256" if "sha256" in file.hashes else max(file.hashes)
    digest, url = f"{algorithm}:{file.hashes[algorithm]}", f"{file.url or file.path}{suffix}"
    return Pin(package.name, version, url, digest, isinstance(file, pylock.PackageArchive))


def _is_too_old(pin: Pin) -> bool:
    is_known = pin.name in _OLDEST and bool(pin.version)
    return is_known and Version(Version(pin.version).base_version) < Version(_OLDEST[pin.name])


def _as_constraints(pins: list[Pin]) -> list[str]:
    return [f"{pin.name}=={pin.version}" for pin in pins if not pin.is_direct]


def _keep_hashed(files: dict[str, Any], lines: Iterable[Line], listed_in: str) -> None:
    """Of a package that has hashes in the requirements, no other file may be taken."""
    allowed: dict[str, set[str]] = {}
    for line in lines:
        hashes = re.findall(r"--hash[=\s]+(\S+)", line.text + line.rest)
        allowed.setdefault(line.name, set()).update(map(str.lower, hashes))

    def is_allowed(name: str, file: dict[str, Any]) -> bool:
        return any(f"{kind}:{value}" in allowed[name] for kind, value in file["hashes"].items())

    for package in files["packages"]:
        if not allowed.get(name := package["name"]) or "vcs" in package:
            continue
        if wheels := [file for file in package.pop("wheels", ()) if is_allowed(name, file)]:
            package["wheels"] = wheels
        for kind in package.keys() & {"sdist", "archive"}:
            if not is_allowed(name, package[kind]):
                del package[kind]
        if package.keys().isdisjoint(("sdist", "archive", "wheels")):
            raise FleetError(
                f"No file of {package['name']} {package.get('version', '')} for these hosts has a "
                f"hash that {listed_in} allows.",
                "If its hashes are for another platform, add those for the hosts. Otherwise the "
                "package may have been tampered with.",
            )


def _portable(wanted: Requirements, lock: Lock) -> Iterator[str]:
    """Lines that need none of the project's files. Direct pins are added when they are used."""
    pins = [pin for pins in lock.sets.values() for pin in pins]
    direct = {pin.name for pin in pins if pin.is_direct}
    for line in wanted.lines:
        if (each := line.requirement) is None:
            continue
        if line.name in direct:
            each.url = None
            yield str(each)
        elif line.name in wanted.elsewhere or line.place:
            # No host needed it so far. A package of that name from an index must not stand in.
            if each.marker:
                yield f"{each.name}<0 ; {each.marker}"
        else:
            yield without_logins(line.text)
    # What the project itself, an address or a remote file asked for is known only by the result.
    unnamed = (line.text for line in wanted.lines if not line.name)
    is_partial = "." in lock.local or any(re.match("-r|--requirement|[^-]|$", t) for t in unnamed)
    if is_partial and not lock.is_complete:
        yield from sorted({pin.name for pin in pins})
