from inspect import iscoroutinefunction

from scrapy.core.downloader.handlers.http11 import HTTP11DownloadHandler


def routed(request):
    is_direct = request.url.endswith("/direct")
    return request.replace(meta={"download_timeout": 10}) if is_direct else request


class HalfDirect(HTTP11DownloadHandler):
    """As one that drives a browser: it fetches /direct with all its headers, and no proxy."""

    if iscoroutinefunction(HTTP11DownloadHandler.download_request):

        async def download_request(self, request):
            return await super().download_request(routed(request))

    else:

        def download_request(self, request, spider):
            return super().download_request(routed(request), spider)
