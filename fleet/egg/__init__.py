"""A Scrapy project, as one reproducible egg. The project is read, never imported."""

from fleet.egg.archive import with_deployment
from fleet.egg.build import adopt_egg, build_egg
from fleet.egg.contents import Egg

__all__ = ["Egg", "adopt_egg", "build_egg", "with_deployment"]
