"""A project whose spiders yield each kind of item, and fetch nothing from a site."""

SPIDER_MODULES = ["kinds.spiders"]
CONCURRENT_ITEMS = 1  # Keeps them in order.
FEED_EXPORT_ENCODING = "utf-8"
