"""A draft as commented TOML. The comments and the example keys come from the inventory's schema."""

import textwrap
from collections.abc import Iterator, Mapping

import tomli_w

from fleet.inventory.schema import schema
from fleet.scaffold.draft import Draft

_WIDTH = 96


def render(draft: Draft) -> str:
    return "\n".join(_lines(draft)) + "\n"


def _lines(draft: Draft) -> Iterator[str]:
    yield "# The fleet: one project, the Redis that its workers share, and the Scrapyd hosts."
    yield "# Paths are relative to this file. ${VAR} comes from the environment, or .env beside it."
    if variables := draft.variables:
        yield "#\n# It needs these variables:"
        yield from (_comment(f"{name}: {meaning}", "#   ") for name, meaning in variables.items())
    tables: dict[str, Mapping[str, object]] = {
        "project": {
            "name": draft.name,
            "path": draft.path,
            "settings_module": draft.settings_module,
        },
        "redis": {"url": draft.redis_url, "password": draft.redis_password},
        "defaults": {"workers": 1},
    }
    for table in (line.table for line in schema() if line.beside and not line.key):
        yield ""
        yield from map(_comment, draft.notes.get(table, ()))
        if table == "hosts":
            yield "\n\n".join(_table(table, vars(host), host.name) for host in draft.hosts)
        else:
            yield _table(table, tables.get(table, {}))


def _table(table: str, given: Mapping[str, object], name: str | None = None) -> str:
    """The given values, then the schema's other examples, commented out."""
    header, *keys = (line for line in schema() if line.table == table and line.code)
    values = {key: value for key, value in given.items() if value and not (name and key == "name")}
    hints = {line.key: line.beside for line in keys}
    code = tomli_w.dumps({table: {name: {}}}).rstrip() if name else header.code
    rows = [(code if values else f"# {code}", header.beside)]
    rows += [(tomli_w.dumps({k: v}).rstrip(), hints.get(k, "")) for k, v in values.items()]
    rows += [(f"# {key.code}", key.beside) for key in keys if key.beside and key.key not in values]
    return "\n".join(f"{code}  # {hint}" if hint else code for code, hint in rows)


def _comment(text: str, prefix: str = "# ") -> str:
    printable = "".join(character if character.isprintable() else " " for character in text)
    return textwrap.fill(printable, _WIDTH, initial_indent=prefix, subsequent_indent=prefix)
