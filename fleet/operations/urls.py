"""Which URLs a spider could fetch."""

from fleet.seeds.urls import url_problem

__all__ = ["url_problem"]
