"""The environment variables that the project gets on the hosts, and which values are secret."""

import logging
import re
from typing import Any

from fleet.errors import UsageError
from fleet.inventory.table import Table
from fleet.inventory.variables import NAME, EnvFile, variables_in
from fleet.redaction import is_secret

# Scrapyd sets these to tell a job which egg it runs.
_SCRAPYDS_OWN = ("SCRAPY_PROJECT", "SCRAPY_SETTINGS_MODULE", "SCRAPYD_EGG_VERSION")
# A site's bare address, or a date, with which every line of a log begins.
_HARMLESS = re.compile(r"https?://[^/@?#]+/?|\d{4}-\d\d-\d\d([T ][\d:]+Z?)?")


def env_in(table: Table, key: str) -> dict[str, str]:
    """Those of `env_file`, overridden by those of `env`."""
    in_file = {}
    with table.postponing("workers", UsageError):
        if file := table.file("env_file"):
            in_file = EnvFile(file).all()
    given = table.arguments(key)
    for name, value in given.items():
        if not NAME.fullmatch(name) or "\0" in value:
            raise table.error(f"{key}.{name}", "cannot be an environment variable")
        if name in _SCRAPYDS_OWN:
            instead = ", and set settings_module under [project]" * ("SETTINGS" in name)
            raise table.error(f"{key}.{name}", "is set by Scrapyd", f"Remove it{instead}.")
    return {name: value for name, value in in_file.items() if name not in _SCRAPYDS_OWN} | given


def is_masked(name: str, value: str) -> bool:
    """Any variable may be a secret, but masking `1` or `CRITICAL` would garble every log."""
    if is_secret(name, value):
        return len(value) >= 4
    is_plain = value in logging.getLevelNamesMapping() or _HARMLESS.fullmatch(value)
    return len(value) >= 8 and not is_plain


def stays_out_of_redis(name: str, value: Any) -> bool:
    """Whether a setting or argument is a secret, by its looks or as it comes from a variable."""
    return is_secret(name, value) or any(variables_in(value))


def masked_parts(name: str, value: Any) -> set[str]:
    """What to mask of a setting or argument."""
    if isinstance(value, str) and is_secret(name, value):
        return {value}
    return {part for part in variables_in(value) if is_masked(name, part)}
