"""The project of the golden files. It fetches one page at a time, so every crawl is alike."""

SPIDER_MODULES = ["shop.spiders"]
CONCURRENT_REQUESTS = 1
LOG_LEVEL = "INFO"
