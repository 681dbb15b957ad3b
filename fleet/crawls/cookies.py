"""Signs that some requests went without cookies that one Scrapy process would have sent."""

from collections.abc import Iterator

from fleet.crawls.view import CrawlView
from fleet.store.crawl.cookies import DROPPED, NOT_SHARED, PER_WORKER, SIGN_INS_DROPPED, TOO_LARGE


def lost_cookies(view: CrawlView) -> Iterator[str]:
    counters = view.counts.counters
    sign_ins = counters.get(SIGN_INS_DROPPED, 0)
    if dropped := counters.get(DROPPED, 0) + sign_ins:
        among = f"{sign_ins:,}" if sign_ins else "none"
        yield (
            f"The cookie jars are full, so the cookies of {dropped:,} site(s) that had not been "
            f"visited lately were dropped; {among} of them looked like a sign-in. If those sites "
            "need them again, raise FLEET_MAX_COOKIE_BYTES."
        )
    if too_large := counters.get(TOO_LARGE):
        yield (
            f"{too_large:,} cookie(s) were dropped, as a site set over 64 kB of them for one path. "
            f'`cookies = "{PER_WORKER}"` has no such limit.'
        )
    if counters.get(NOT_SHARED) and view.config.cookies != PER_WORKER:
        yield (
            "Some cookies are not shared, so a sign-in may hold on one worker only. Only the "
            '`jars` of CookiesMiddleware or a subclass are, under a meta["cookiejar"] that is a '
            f'plain value. If that is intended, set `cookies = "{PER_WORKER}"`.'
        )
