"""One host's JSON API, and its logs."""

from fleet.scrapyd.api import ListedJob, Scrapyd
from fleet.scrapyd.errors import HostError, NoAnswerError, RejectedError, explain_traceback

__all__ = [
    "HostError",
    "ListedJob",
    "NoAnswerError",
    "RejectedError",
    "Scrapyd",
    "explain_traceback",
]
