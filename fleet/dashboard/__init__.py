"""A read-only web page and Prometheus metrics, over the status and the runs."""

from fleet.dashboard.server import PASSWORD_VARIABLE, Dashboard

__all__ = ["PASSWORD_VARIABLE", "Dashboard"]
