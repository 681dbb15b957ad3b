"""A draft as commented TOML."""

import textwrap
from collections.abc import Iterator

import tomli_w

from fleet.scaffold.draft import Draft

_WIDTH = 96


def render(draft: Draft) -> str:
    return "\n".join(_lines(draft)) + "\n"


def _lines(draft: Draft) -> Iterator[str]:
    yield "# The fleet: one project, the Redis that its workers share, and the Scrapyd hosts."
    yield "# Paths are relative to this file. ${VAR} and ${VAR:-default} come from the environment."
    if variables := draft.variables:
        yield "#\n# It needs these variables:"
        for name, meaning in variables.items():
            yield _comment(f"{name}: {meaning}", "#   ")

    yield from _section(draft, "project")
    yield "[project]"
    yield _pair("name", draft.name, "the Scrapyd project")
    yield _pair("path", draft.path, "the folder with scrapy.cfg")
    yield "# keep_releases = 5  # older ones are pruned, unless a job uses them"

    yield from _section(draft, "redis")
    yield "[redis]  # workers use this one, whatever the project's settings say"
    yield _pair("url", draft.redis_url)
    if draft.redis_password:
        yield _pair("password", draft.redis_password)
    yield '# worker_url = "redis://redis.internal:6379/0"  # if hosts reach it by another address'

    yield "\n[defaults]  # inherited by every host"
    yield "workers = 1  # processes per host for each started spider"
    yield '# username = "ops"  # a host without one is looked up in ~/.netrc'
    yield '# password = "${SCRAPYD_PASSWORD}"'
    yield '# settings = { LOG_LEVEL = "INFO" }'

    yield from _section(draft, "hosts")
    for host in draft.hosts:
        keys = {key: value for key, value in vars(host).items() if value and key != "name"}
        yield tomli_w.dumps({"hosts": {host.name: keys}}).rstrip()
        yield '# groups = ["eu"]  # for --group\n'

    yield "# [spiders.myspider]  # optional"
    yield "# settings = { DOWNLOAD_DELAY = 0.5 }"
    yield '# args = { category = "news" }'


def _section(draft: Draft, name: str) -> Iterator[str]:
    yield ""
    yield from (_comment(note) for note in draft.notes[name])


def _pair(key: str, value: str, comment: str = "") -> str:
    return tomli_w.dumps({key: value}).rstrip() + (comment and f"  # {comment}")


def _comment(text: str, prefix: str = "# ") -> str:
    printable = "".join(character if character.isprintable() else " " for character in text)
    return textwrap.fill(printable, _WIDTH, initial_indent=prefix, subsequent_indent=prefix)
