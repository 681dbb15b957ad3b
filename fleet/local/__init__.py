"""A whole fleet on this machine: Redis, Scrapyd hosts and a site to crawl."""

from fleet.local.lifecycle import (
    LocalFleet,
    LocalServer,
    down,
    sample_project_path,
    temporary_fleet,
    up,
)

__all__ = [
    "LocalFleet",
    "LocalServer",
    "down",
    "sample_project_path",
    "temporary_fleet",
    "up",
]
