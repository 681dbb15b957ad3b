"""A whole fleet on this machine: Redis, Scrapyd hosts and a site to crawl."""

from fleet.local.lifecycle import LocalFleet, LocalServer, down, up
from fleet.local.shop import page_paths
from fleet.local.temporary import sample_project_path, temporary_fleet

__all__ = [
    "LocalFleet",
    "LocalServer",
    "down",
    "page_paths",
    "sample_project_path",
    "temporary_fleet",
    "up",
]
