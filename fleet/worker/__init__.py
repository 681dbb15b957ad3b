"""What runs inside Scrapy on the hosts. It ships in the egg, so it imports relatively and needs
only Scrapy, Scrapy-Redis and redis-py."""
