"""The draft for a user's project, and the one for the sample."""

import re
from pathlib import Path

from fleet.egg.settings import chosen_settings, read_config
from fleet.errors import UsageError
from fleet.inventory import Project
from fleet.scaffold.draft import Draft, DraftHost
from fleet.scaffold.redis_url import add_redis
from fleet.scaffold.settings import read_settings
from fleet.scaffold.targets import add_hosts, project_name, read_targets
from fleet.scaffold.variables import has_variables

_SAMPLE_REDIS = "redis://127.0.0.1:6390/0"
_SAMPLE_PORTS = {"a": 6801, "b": 6802, "c": 6803}


def draft_for_project(folder: Path) -> Draft:
    """Take the name and hosts from scrapy.cfg, and the Redis URL from the project's settings."""
    config = read_config(folder)
    targets = read_targets(config)
    module = config.get("settings", "default", fallback="")
    draft = Draft()
    _add_name(draft, project_name(targets), module.partition(".")[0] or folder.name)
    add_hosts(draft, targets)
    project = Project(draft.name, folder)
    draft.settings_module = chosen_settings(project)
    try:
        add_redis(draft, read_settings(project))
    except UsageError as error:
        draft.note("redis", f"{error.cause} So the Redis URL is a placeholder. Edit it.")
    return draft


def draft_for_sample() -> Draft:
    hosts = [DraftHost(name, f"http://127.0.0.1:{port}") for name, port in _SAMPLE_PORTS.items()]
    return Draft(name="sample", redis_url=_SAMPLE_REDIS, hosts=hosts)


def _add_name(draft: Draft, given: str | None, fallback: str) -> None:
    name = given or fallback
    valid = re.sub(r"[^\w.-]+", "_", name).lstrip(".-") or "project"
    draft.name = name if has_variables(name) else valid
    if draft.name != given:
        why = "The project's name has characters that fleet can't use"
        reason = why if given else "scrapy.cfg names no project"
        draft.note("project", f"{reason}, so it is called {draft.name}.")
