"""What every worker adds to Scrapy, with or without the runtime."""
