"""Runs the trial crawls on the reactor that is named, and prints what is broken as a JSON list."""

import signal
import sys
from types import SimpleNamespace
from typing import Any

import scrapy.crawler
from redis import Redis
from scrapy import signals

from ..engine import got_stop_signal, wrap_crawl
from ..redis_components import replace_client_class
from .base import NO_REDIS, SETTINGS, check, report, results
from .claims import ClaimsTrial
from .drops import DropsTrial, RobotsTrial, SitemapTrial
from .outputs import OutputsTrial

TRIALS: tuple[Any, ...] = (ClaimsTrial, DropsTrial, RobotsTrial, SitemapTrial, OutputsTrial)
CHECKS = ("the Redis client", *(name for each in TRIALS for name in each.checks), "the stop signal")


def new_client(url: str, **options: Any) -> Redis:
    check("the Redis client")
    return Redis.from_url(NO_REDIS)


def conclude() -> None:
    report([f"the hook for {name} does not work" for name in CHECKS if not results.get(name)])


def main(reactor: str) -> None:
    still_open = set(TRIALS)

    def stopped(sender: Any) -> None:
        still_open.remove(sender.spidercls)
        if not still_open:
            was_signalled = got_stop_signal()
            signal.raise_signal(signal.SIGTERM)
            check("the stop signal", got_stop_signal() and not was_signalled)
            conclude()

    wrap_crawl(lambda crawler, _: {"is_prepared": True}, lambda error: report([str(error)]))
    replace_client_class(SimpleNamespace(from_url=new_client))
    process_class: Any = scrapy.crawler.CrawlerProcess
    if not reactor or "asyncio" in reactor:  # As `scrapy crawl` chooses.
        process_class = getattr(scrapy.crawler, "AsyncCrawlerProcess", process_class)
    if not reactor:  # Scrapy has no use for that handler then.
        check("Scrapy's HTTP handler")
    choice = {"TWISTED_REACTOR": reactor} if reactor else {"TWISTED_REACTOR_ENABLED": False}
    process = process_class(SETTINGS | choice)
    for trial in TRIALS:
        crawler = process.create_crawler(trial)
        crawler.signals.connect(stopped, signals.engine_stopped)
        process.crawl(crawler)
    process.start()
    conclude()


main(sys.argv[1])
