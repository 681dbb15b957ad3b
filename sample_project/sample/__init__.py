"""An ordinary Scrapy-Redis project."""
