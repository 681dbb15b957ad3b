from scrapy.core.downloader.handlers.http11 import HTTP11DownloadHandler


class Direct(HTTP11DownloadHandler):
    """As one that drives a browser, it knows nothing of meta["proxy"]."""

    def download_request(self, request, *spider):
        return super().download_request(request.replace(meta={"download_timeout": 10}), *spider)
