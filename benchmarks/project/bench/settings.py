SPIDER_MODULES = ["bench.spiders", "bench.manuals", "bench.fields"]
SCHEDULER = "scrapy_redis.scheduler.Scheduler"
DUPEFILTER_CLASS = "scrapy_redis.dupefilter.RFPDupeFilter"
SCHEDULER_PERSIST = True
ITEM_PIPELINES = {"scrapy_redis.pipelines.RedisPipeline": 400}

CONCURRENT_REQUESTS = CONCURRENT_REQUESTS_PER_DOMAIN = 32
LOG_LEVEL = "INFO"
TELNETCONSOLE_ENABLED = False
REMOTE_CONTROL_ENABLED = False
