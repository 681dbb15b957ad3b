"""Drafting a first inventory, from an existing Scrapy project or for the sample."""

from fleet.scaffold.draft import Draft
from fleet.scaffold.files import copied_sample, find_project, new_inventory_path, write_inventory
from fleet.scaffold.project import draft_for_project, draft_for_sample

__all__ = [
    "Draft",
    "copied_sample",
    "draft_for_project",
    "draft_for_sample",
    "find_project",
    "new_inventory_path",
    "write_inventory",
]
