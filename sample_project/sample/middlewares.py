"""Scrapy's redirect middlewares, kept from leaving the site in a request's `site` meta key.

A redirect is refused before it is scheduled. Later would be too late: the dupefilter would have
seen the target, and a crawl seeded on that other site would miss the page.
"""

from typing import Any

from scrapy import Request
from scrapy.downloadermiddlewares.redirect import MetaRefreshMiddleware, RedirectMiddleware
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response

from sample.sites import site_of


class SameSiteRedirect(RedirectMiddleware):
    def process_response(self, *args: Any, **kwargs: Any) -> Request | Response:
        return _unless_off_site(super().process_response(*args, **kwargs))


class SameSiteMetaRefresh(MetaRefreshMiddleware):
    def process_response(self, *args: Any, **kwargs: Any) -> Request | Response:
        return _unless_off_site(super().process_response(*args, **kwargs))


def _unless_off_site(result: Request | Response) -> Request | Response:
    site = result.meta.get("site") if isinstance(result, Request) else None
    if site and site_of(result.url) != site:
        raise IgnoreRequest(f"Redirected away from {site} to {result.url}")
    return result
