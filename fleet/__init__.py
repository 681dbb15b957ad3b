"""Run Scrapy-Redis crawls on many Scrapyd hosts."""
