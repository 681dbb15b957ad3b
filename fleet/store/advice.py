"""What a project and its hosts need, in the same words from a worker and from `doctor`."""

OLDEST_SCRAPY_REDIS = "0.9.1"
NEWEST_TESTED_SCRAPY = "2.19"
_DUPEFILTER = 'DUPEFILTER_CLASS = "scrapy_redis.dupefilter.RFPDupeFilter"'
USE_SHARED_DUPEFILTER = f"Set {_DUPEFILTER}."
# Scrapy-Redis's scheduler can't build the default dupefilter of a recent Scrapy.
USE_SHARED_SCHEDULER = f'Set SCHEDULER = "scrapy_redis.scheduler.Scheduler" and {_DUPEFILTER}.'
USE_RUN = (
    "`fleet run` crawls it once, on one worker or shared by several, and needs no change to it."
)


def cannot_be_shared(why: str, change: str) -> str:
    return f"The spider can't be shared by workers: {why}. {change}, or run it on one worker."


def unserializable(url: str, error: Exception) -> str:
    return cannot_be_shared(
        f"its request for {url[:200]} can't be serialized ({str(error)[:300]})",
        "Make each callback a method of the spider and put only plain data in meta and cb_kwargs",
    )


def failed_self_test(scrapy: str, who: str, cause: str = "see the job's log") -> str:
    return (
        f"fleet's self-test fails on Scrapy {scrapy} ({cause}), so {who} as plain Scrapy-Redis. "
        "These guarantees are off: recovery of the pages in flight at a crash, items exactly once, "
        "the list of failures, start requests once, rate limits, and knowing when it is done. "
        f"Install Scrapy {NEWEST_TESTED_SCRAPY} on the hosts, or upgrade fleet."
    )
