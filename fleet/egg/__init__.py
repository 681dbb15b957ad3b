"""A Scrapy project, as one reproducible egg. The project is read, never imported."""

from fleet.egg.archive import rewrap, with_deployment, with_packages, worker_digest
from fleet.egg.build import adopt_egg, build_egg
from fleet.egg.contents import Egg
from fleet.egg.imports import outside_modules

__all__ = [
    "Egg",
    "adopt_egg",
    "build_egg",
    "outside_modules",
    "rewrap",
    "with_deployment",
    "with_packages",
    "worker_digest",
]
