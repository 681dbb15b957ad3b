"""One crawl through a schedule of faults, and a comparison of the site with what was stored."""

import sys
import time
from collections import Counter
from dataclasses import dataclass
from itertools import zip_longest

from tests.soak.stage import SPIDER

# Several times the longest pause that a fault leaves behind.
STALL_SECONDS = 30
# Requests before a fault in which a crawl that was held up gets going again.
RUN_UP = 50


@dataclass(frozen=True)
class Tally:
    """`seconds` ends at the last request, as only one side can tell when it is done."""

    pages: int
    faults: int
    lost: int
    stored_twice: int
    listed_as_failed: int
    fetched_again: int
    seconds: int
    is_done: bool


class Progress:
    def __init__(self, site):
        self._site = site
        self._requests = 0
        self.began = self.last_request = time.monotonic()

    def wait_until(self, condition):
        """False if the crawl stands still first, or only goes round in circles."""
        since = time.monotonic()
        while not condition():
            now, requests = time.monotonic(), len(self._site.requests)
            if requests > self._requests:
                self._requests, self.last_request, since = requests, now, now
            if now - since > STALL_SECONDS or requests > 3 * self._site.size:
                return False
            time.sleep(0.01)
        return True

    def reaches(self, requests):
        return self.wait_until(lambda: len(self._site.requests) >= requests)


def crawl(stage, faults):
    site = stage.site
    stage.hold_site_after(0)
    stage.fleet("start", SPIDER, "--url", site.seed)
    progress = Progress(site)
    site.release()
    injected = _inject(stage, faults, progress)

    waiting = stage.spawn("wait", SPIDER)
    is_done = progress.wait_until(lambda: waiting.poll() is not None) and not waiting.returncode
    # What comes after `fleet wait` has returned is too late, but can still be a double.
    in_time = set(stage.rig.crawled(SPIDER))
    stage.fleet("stop", SPIDER, "--force")
    stored = Counter(stage.rig.crawled(SPIDER))
    reasons = stage.fleet("failed", SPIDER)["reasons"]
    failed = {request["url"] for reason in reasons for request in reason["requests"]}
    return Tally(
        pages=site.size,
        faults=injected,
        lost=len(set(site.pages) - in_time - failed),
        stored_twice=sum(count > 1 for count in stored.values()),
        listed_as_failed=len(failed),
        fetched_again=sum(count > 1 for count in site.hits.values()),
        seconds=round(progress.last_request - progress.began),
        is_done=is_done,
    )


def _inject(stage, faults, progress):
    """Returns how many of the faults the crawl got far enough to meet."""
    site = stage.site
    for done, (fault, following) in enumerate(zip_longest(faults, faults[1:])):
        if not progress.reaches(fault.at):
            return done
        print(f"{len(site.requests):>8,}  {fault}", file=sys.stderr)
        # However long this fault lasts, the crawl must not run past the next.
        limit = following.at - RUN_UP if following else site.size - RUN_UP
        stage.hold_site_after(limit)
        fault.inject(stage)
        stage.hold_site_after(limit)
        stage.fleet("start", SPIDER)
        site.release()
    return len(faults)
