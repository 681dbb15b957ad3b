"""A project with the mistakes that people's projects have."""

from scrapy.settings import default_settings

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
LAYER = "project"

# Importing these takes a quarter of a worker's start-up, even when they are switched off.
unused = ("TelnetConsole", "RemoteControl", "CookiesMiddleware")
EXTENSIONS_BASE, DOWNLOADER_MIDDLEWARES_BASE = (
    {path: order for path, order in components.items() if not path.endswith(unused)}
    for components in (
        default_settings.EXTENSIONS_BASE,
        default_settings.DOWNLOADER_MIDDLEWARES_BASE,
    )
)
