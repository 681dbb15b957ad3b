"""`env` and `env_file`: the environment variables that the project gets on the hosts."""

import logging
import re

from fleet.inventory.table import Table
from fleet.inventory.variables import NAME, EnvFile
from fleet.redaction import is_secret

# Scrapyd sets these to tell a job which egg it runs.
_SCRAPYDS_OWN = ("SCRAPY_PROJECT", "SCRAPY_SETTINGS_MODULE", "SCRAPYD_EGG_VERSION")
_SITE = re.compile(r"https?://[^/@?#]+/?")


def env_in(table: Table, key: str) -> dict[str, str]:
    """Those of `env_file`, overridden by those of `env`."""
    file = table.file("env_file")
    in_file = EnvFile(file).all() if file else {}
    given = table.arguments(key)
    for name, value in given.items():
        if not NAME.fullmatch(name) or "\0" in value:
            raise table.error(f"{key}.{name}", "cannot be an environment variable")
        if name in _SCRAPYDS_OWN:
            raise table.error(f"{key}.{name}", "is set by Scrapyd", "Remove it.")
    return {name: value for name, value in in_file.items() if name not in _SCRAPYDS_OWN} | given


def is_masked(name: str, value: str) -> bool:
    """Any variable may be a secret, but masking `1` or `CRITICAL` would garble every log."""
    if is_secret(name, value):
        return len(value) >= 4
    is_plain = value in logging.getLevelNamesMapping() or _SITE.fullmatch(value)
    return len(value) >= 8 and not is_plain
