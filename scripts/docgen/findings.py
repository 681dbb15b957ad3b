"""docs/reference/findings.md, from the table of checks."""

from fleet.findings import table as checks
from fleet.findings.table import Shown

from .markdown import table

_INTRODUCTION = """\
# Findings

```sh
fleet doctor --strict --json   # for CI or a monitor: a warning fails it too
```

Every warning about a crawl, a host or Redis is a finding, with a code, a cause and a fix.
`fleet doctor` shows all of them, and other commands show those that concern them.

A **problem** stops a crawl or endangers it now. A **warning** may do so later, or may be what you
intend. A **note** needs no action, so it never fails `--strict`, and only `doctor` shows it unless
its line names another command. A finding below is a warning unless it says otherwise.
"""
_OF_RUNS = """\
Some codes come only from a run's record. `pages-not-kept` says how many pages could not be kept,
`site-not-trusted` which site lied, and `one-worker` why a run was not shared. `uncoded` is any
warning that an earlier fleet recorded.
"""
_REFUSED = Shown.REFUSED | Shown.REFUSED_UNLESS_FRESH
_SECTIONS = {
    "Crawls and runs": (*checks.CRAWL, *checks.ALL_CRAWLS, *checks.INVENTORY),
    "Hosts and Redis": (*checks.HOSTS, *checks.REDIS, *checks.EACH_MASTER),
}


def page() -> str:
    parts = [_INTRODUCTION]
    for title, rows in _SECTIONS.items():
        lines = (
            (f"`{code}`", check.__doc__ + " `start` refuses it." * bool(shown & _REFUSED))
            for code, check, shown in sorted(rows, key=lambda row: row[0])
            if check.__doc__
        )
        parts += [f"## {title}\n", table(("Code", "Finds"), lines) + "\n"]
    return "\n".join([*parts, _OF_RUNS])
