"""A project with the mistakes that people's projects have."""

SPIDER_MODULES = ["lab.spiders"]
SCHEDULER = "scrapy_redis.scheduler.Scheduler"
DUPEFILTER_CLASS = "scrapy_redis.dupefilter.RFPDupeFilter"
ITEM_PIPELINES = {"scrapy_redis.pipelines.RedisPipeline": 400}

# SCHEDULER_PERSIST is missing, and nothing listens here.
REDIS_HOST = "127.0.0.1"
REDIS_PORT = 1
REDIS_PARAMS = {"db": 3}

CONCURRENT_REQUESTS = 8
LOG_LEVEL = "INFO"
TELNETCONSOLE_ENABLED = False
REMOTE_CONTROL_ENABLED = False
LAYER = "project"
