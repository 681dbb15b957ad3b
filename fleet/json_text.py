"""Results as JSON, the same from the command line and over HTTP."""

import json
from dataclasses import fields, is_dataclass
from typing import Any


def to_json(result: object, indent: int | None = None) -> str:
    return json.dumps(result, default=_as_json, indent=indent)


def _as_json(value: Any) -> Any:
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    return str(value)
