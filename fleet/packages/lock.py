"""The packages that a release got, and enough for any machine to get the same ones again."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

from fleet.packages.indexes import Index
from fleet.packages.platforms import Platform

ONLY_EXTRA = "fleet's own requirements"


@dataclass(frozen=True)
class Pin:
    """One file or commit. `url` has no login, and may be a path from the project's folder."""

    name: str
    version: str
    url: str
    hash: str = ""
    is_direct: bool = False  # The requirements name its place, and no index does.
    revision: str = ""  # The branch or tag that led to the commit.

    @property
    def is_wheel(self) -> bool:
        return self.url.partition("?")[0].endswith(".whl")

    @property
    def label(self) -> str:
        """Its version, with what tells it from another package of that version."""
        if not self.is_direct:
            return self.version
        mark = self.hash.partition(":")[2] or self.url.partition("#")[0].rpartition("@")[2]
        return f"{self.version}+{mark[:7]}"


@dataclass
class Lock:
    """`sets` are by `Platform.key`. A kind of host that came later gets its set from `files`, if
    the project has a lock of its own, or else from `lines`, at the versions of another set. That
    set is kept in `late`, as the digest must stay the same."""

    file: str = ""
    folder: str = ""  # Where the project was.
    inputs: str = ""  # A digest of the requirements, with the contents of `local`.
    local: list[str] = field(default_factory=list)
    sets: dict[str, list[Pin]] = field(default_factory=dict)
    late: dict[str, list[Pin]] = field(default_factory=dict)
    indexes: list[Index] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    is_complete: bool = False
    files: dict[str, Any] | None = None  # In the format of pylock.toml.
    extra: list[str] = field(default_factory=list)
    # Those built from the project's own folders, in Base64. Like its egg, they are nowhere else.
    wheels: dict[str, str] = field(default_factory=dict, repr=False)

    @property
    def is_projects(self) -> bool:
        """Whether it has the project's requirements, and not only the `extra` ones."""
        return self.file != ONLY_EXTRA

    @property
    def versions(self) -> dict[str, str]:
        """Where kinds of host differ, a package has several, with commas between them."""
        labels: dict[str, set[str]] = {}
        for pin in _pins_of(self.sets | self.late):
            labels.setdefault(pin.name, set()).add(pin.label)
        return {name: ", ".join(sorted(labels[name])) for name in sorted(labels)}

    @property
    def digest(self) -> str:
        """The same for two locks that give every kind of host the same packages."""
        files = sorted({(pin.name, pin.hash or pin.url) for pin in _pins_of(self.sets)})
        return digest_of([files, [line for line in self.lines if ";" in line], self.files])

    def set_id(self, platform: Platform) -> str:
        return digest_of([self.digest, platform.key])

    def nearest(self, platform: Platform) -> list[Pin]:
        """The set of this kind of host, or else of the one whose Python is most like its own."""

        def distance(key: str) -> tuple[int, bool, bool]:
            minors = [int(each.split(".")[1]) for each in (key, platform.key)]
            return abs(minors[0] - minors[1]), key != platform.key, platform.target not in key

        sets = self.sets | self.late
        return sets[min(sorted(sets), key=distance)] if sets else []

    def to_json(self) -> str:
        return json.dumps(asdict(self), separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str | bytes) -> "Lock":
        data = _known(cls, json.loads(text))
        for name in data.keys() & {"sets", "late"}:
            sets = data[name].items()
            data[name] = {key: [Pin(**_known(Pin, pin)) for pin in pins] for key, pins in sets}
        indexes = (Index(**_known(Index, each)) for each in data["indexes"])
        data["indexes"] = [replace(each, packages=tuple(each.packages)) for each in indexes]
        return cls(**data)


def _pins_of(sets: dict[str, list[Pin]]) -> Iterator[Pin]:
    return (pin for pins in sets.values() for pin in pins)


def digest_of(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]


def _known(kind: type, data: dict[str, Any]) -> dict[str, Any]:
    """A later fleet may have stored more."""
    return {each.name: data[each.name] for each in fields(kind) if each.name in data}
