"""Dataclasses stored as JSON."""

import json
from dataclasses import dataclass
from typing import Any, TypeVar

R = TypeVar("R", bound="Record")


@dataclass(frozen=True)
class Record:
    """A reader skips fields that it does not know, so adding one with a default is no break."""

    def dump(self) -> str:
        return json.dumps(self, default=vars)  # Many times faster than `asdict`.

    @classmethod
    def load(cls: type[R], data: bytes | str) -> R:
        return cls.from_fields(json.loads(data))

    @classmethod
    def from_fields(cls: type[R], values: dict[str, Any]) -> R:
        return cls(**{name: values[name] for name in values.keys() & cls.__dataclass_fields__})

    @classmethod
    def load_all(cls: type[R], stored: Any) -> dict[str, R]:
        """The records in a hash, by field."""
        return {name.decode(): cls.load(data) for name, data in stored.items()}
