"""What runs inside Scrapy on the hosts. It ships in the egg, so it imports relatively and needs
only what comes with Scrapyd, and the packages that `egg/archive.py` adds."""
