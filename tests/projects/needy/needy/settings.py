"""A project that tells which packages it runs on. Each test gives it its requirements."""

SPIDER_MODULES = ["needy.spiders"]
