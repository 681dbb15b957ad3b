"""A Scrapy project, as one reproducible egg. The project is read, never imported."""

from fleet.egg.archive import rewrap, with_deployment, with_packages, worker_digest
from fleet.egg.build import adopt_egg, build_egg
from fleet.egg.contents import Egg

__all__ = [
    "Egg",
    "adopt_egg",
    "build_egg",
    "rewrap",
    "with_deployment",
    "with_packages",
    "worker_digest",
]
