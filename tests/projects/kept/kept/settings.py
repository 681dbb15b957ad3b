"""A project whose downloads take every way that there is."""

SPIDER_MODULES = ["kept.spiders"]
ROBOTSTXT_OBEY = True
DOWNLOADER_MIDDLEWARES = {"kept.spiders.Renderer": 543}
