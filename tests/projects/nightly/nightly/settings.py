SPIDER_MODULES = ["nightly.spiders"]
ROBOTSTXT_OBEY = True
