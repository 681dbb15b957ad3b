"""Saying why a crawl is smaller than it should be, though nothing failed."""

from collections.abc import Iterator

from fleet.store.crawl.failures import close_reasons_in, drops_in
from fleet.store.crawl.records import Counts

# Any site has a few old URLs that lead to the same page.
MANY_REDIRECTS = 10
_SHOWN_REDIRECTS = 3
# Nearly every crawl drops links. That is worth a warning only if so few pages are left.
TINY_CRAWL_PAGES = 50
# Nearly every page links to another site, so those links explain only a crawl that barely began.
TINY_FOR_OFFSITE_PAGES = 10
_CAUSES = {
    "offsite": "as offsite (allowed_domains)",
    "depth": "by depth (DEPTH_LIMIT)",
    "robots_txt": "by robots.txt (ROBOTSTXT_OBEY)",
    "url_length": "as too long (URLLENGTH_LIMIT)",
    "middleware": "by another middleware",
    "duplicate_redirect": "as duplicates after a redirect",
    "excluded": "by `fleet exclude`",
    "max_pages_per_site": "by max_pages_per_site",
}


def common_redirects(counts: Counts) -> Iterator[str]:
    for end in counts.redirect_ends[:_SHOWN_REDIRECTS]:
        if end.total >= MANY_REDIRECTS:
            if end.fetched > end.dropped:
                fate = f"{end.total:,} requests were redirected to {end.url}"
                fate += f", and {end.dropped:,} of them dropped there" if end.dropped else ""
            else:
                fate = f"{end.dropped:,} requests were redirected to {end.url} and dropped there "
                fate += "as duplicates"
            yield (
                f"{fate}. If that is a sign-in or block page, their own pages are missing, and "
                "only a new run or `fleet start --fresh` fetches them again."
            )


def drops_of_tiny_crawl(counts: Counts) -> Iterator[str]:
    drops = {cause: count for cause, count in drops_in(counts.counters).items() if count}
    if any(common_redirects(counts)):  # Which has said it already.
        drops.pop("duplicate_redirect", None)
    usual = drops.get("offsite", 0) if counts.pages > TINY_FOR_OFFSITE_PAGES else 0
    is_tiny = not counts.remaining and counts.pages <= TINY_CRAWL_PAGES
    if is_tiny and drops and sum(drops.values()) - usual >= counts.pages:
        ranked = sorted(drops, key=lambda cause: -drops[cause])
        causes = ", ".join(f"{drops[cause]:,} {_CAUSES[cause]}" for cause in ranked)
        yield f"It has only {counts.pages:,} page(s), and links were dropped: {causes}."


def close_reasons(counts: Counts) -> Iterator[str]:
    for reason, count in sorted(close_reasons_in(counts.counters).items()):
        yield f"{count} worker(s) closed with the reason '{reason}'."
