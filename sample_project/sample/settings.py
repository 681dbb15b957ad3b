import os

BOT_NAME = "sample"
SPIDER_MODULES = ["sample.spiders"]

# Every worker shares one queue and one dupefilter, and both outlive the workers.
SCHEDULER = "scrapy_redis.scheduler.Scheduler"
DUPEFILTER_CLASS = "scrapy_redis.dupefilter.RFPDupeFilter"
SCHEDULER_PERSIST = True
ITEM_PIPELINES = {"scrapy_redis.pipelines.RedisPipeline": 900}

# For `scrapy crawl` beside `fleet local up`. Under `fleet`, the inventory's Redis applies.
REDIS_URL = "redis://127.0.0.1:6390/0"
REDIS_PARAMS = {"password": os.environ.get("REDISCLI_AUTH")}

# These limits are for each worker, so a site sees them times the number of workers.
# Add a DOWNLOAD_DELAY before crawling a site that is not yours.
USER_AGENT = "fleet-sample/1.0"
ROBOTSTXT_OBEY = True
CONCURRENT_REQUESTS = 8
CONCURRENT_REQUESTS_PER_DOMAIN = 4
DOWNLOAD_TIMEOUT = 30
DOWNLOAD_MAXSIZE = 32 * 1024 * 1024
COOKIES_ENABLED = False

LOG_LEVEL = "INFO"
TELNETCONSOLE_ENABLED = False
REQUEST_FINGERPRINTER_IMPLEMENTATION = "2.7"  # Scrapy 2.11 warns without it.
