"""A project with the settings of `scrapy startproject`, which knows nothing of Redis."""

BOT_NAME = "plain"

SPIDER_MODULES = ["plain.spiders"]
NEWSPIDER_MODULE = "plain.spiders"

ADDONS = {}

ROBOTSTXT_OBEY = True

# The template also waits a second between requests, and sends one at a time to each site.

FEED_EXPORT_ENCODING = "utf-8"
