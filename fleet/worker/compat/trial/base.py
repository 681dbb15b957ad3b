"""What the trial crawls share: their settings, their site, and the record of their checks."""

import json
import os
import sys
from typing import Any, ClassVar, NoReturn

from scrapy import Request
from scrapy.core.scheduler import Scheduler
from scrapy.http import Response

from ..engine import support_start_requests

SITE = "http://fleet-self-test.invalid"
NO_REDIS = f"unix://{os.devnull}"
SETTINGS = {
    "LOG_ENABLED": False,
    "EXTENSIONS_BASE": {},
    "SCHEDULER": f"{__name__}.TrialScheduler",
    "DOWNLOADER_MIDDLEWARES": {f"{__name__}.Site": 999},
    "DOWNLOAD_HANDLERS": {"http": None, "https": None},
    "RETRY_ENABLED": False,
    "REDIS_URL": NO_REDIS,
}

results: dict[str, bool] = {}


class Trial:
    """A mixin for a spider, which must reach each of its `checks`."""

    checks: ClassVar[tuple[str, ...]]

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        support_start_requests(self)

    def install_hooks(self) -> None:
        raise NotImplementedError


def check(name: str, holds: object = True) -> None:
    """A check that is reached more than once must hold each time."""
    results[name] = results.get(name, True) and bool(holds)


def report(broken: list[str]) -> NoReturn:
    sys.stdout.write(f"\n{json.dumps(broken)}\n")
    sys.stdout.flush()
    os._exit(0)


class Site:
    """A request's `meta["answer"]` has the fields of its response."""

    def process_request(self, request: Request, spider: Any = None) -> Response | None:
        if not request.url.startswith("http"):
            return None
        return Response(request.url, **request.meta.get("answer", {"status": 404}))


class TrialScheduler(Scheduler):
    def open(self, spider: Any) -> Any:
        try:
            spider.install_hooks()  # At the same moment as the runtime does.
        except Exception as error:
            report([str(error)])
        return super().open(spider)
