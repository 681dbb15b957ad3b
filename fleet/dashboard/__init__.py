"""A read-only web page and Prometheus metrics, over the status and the runs."""

from fleet.dashboard.access import PASSWORD_VARIABLE
from fleet.dashboard.server import Dashboard

__all__ = ["PASSWORD_VARIABLE", "Dashboard"]
