"""An ordinary project's download delays in a shared run. It was written for one process, so each
slot's delay holds for the run as a whole, unless the site has a rate limit to take its place."""

from scrapy import Request, signals
from scrapy.crawler import Crawler

from ...store.crawl.politeness import DELAYED
from ...store.crawl.results import Result
from ..compat.downloader import Downloader, DownloadSlot
from .claims import Outbox
from .recent import Recent
from .sites import Sites, site_of


class SharedDelays:
    def __init__(
        self, crawler: Crawler, downloader: Downloader, sites: Sites, outbox: Outbox, job: str
    ) -> None:
        self._downloader, self._sites, self._outbox = downloader, sites, outbox
        self.job, settings = job, crawler.settings
        of_spider = float(getattr(crawler.spider, "download_delay", 0))
        self._default = max(settings.getfloat("DOWNLOAD_DELAY"), of_spider)
        self._slots = settings.getdict("DOWNLOAD_SLOTS")
        self._dropped: Recent[float] = Recent()
        if sites.limits:
            crawler.signals.connect(self._give_way_to_limit, signals.request_reached_downloader)
            # AutoThrottle has just put the delay back.
            crawler.signals.connect(self._give_way_to_limit, signals.response_downloaded)

    def of(self, slot: DownloadSlot) -> float:
        """As AutoThrottle has it now. It may have given way for another site in the same slot."""
        return slot.delay or self._dropped.get(slot.name, 0)

    def note_held(self, requests: int) -> None:
        self._outbox.add(Result.increment(DELAYED, requests))

    def _give_way_to_limit(self, request: Request) -> None:
        """A delay that AutoThrottle has raised for a slow site stays."""
        slot = self._downloader.slot_for(request)
        configured = max(self._slots.get(slot.name, {}).get("delay", 0), self._default)
        if 0 < slot.delay <= configured and self._sites.gap(site_of(request)):
            self._dropped.put(slot.name, slot.delay)
            slot.drop_delay()
