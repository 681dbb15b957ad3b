"""Writing a first inventory, from an existing project or for the sample."""

from fleet.operations.init.write import Initialised, init_project, init_sample

__all__ = ["Initialised", "init_project", "init_sample"]
