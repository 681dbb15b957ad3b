"""Move running workers to the current release a few hosts at a time, while the crawl goes on."""

from fleet.operations.restart.model import HostRestart, Restarted, RestartOptions
from fleet.operations.restart.rollout import restart

__all__ = ["HostRestart", "RestartOptions", "Restarted", "restart"]
