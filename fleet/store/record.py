"""Dataclasses stored as JSON."""

import json
from dataclasses import asdict, dataclass, fields
from typing import Any, TypeVar

R = TypeVar("R", bound="Record")


@dataclass(frozen=True)
class Record:
    """A reader skips fields that it does not know, so adding one with a default is no break."""

    def dump(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def load(cls: type[R], data: bytes | str) -> R:
        return cls.from_fields(json.loads(data))

    @classmethod
    def from_fields(cls: type[R], values: dict[str, Any]) -> R:
        return cls(**{f.name: values[f.name] for f in fields(cls) if f.name in values})

    @classmethod
    def load_all(cls: type[R], stored: Any) -> dict[str, R]:
        """The records in a hash, by field."""
        return {name.decode(): cls.load(data) for name, data in stored.items()}
