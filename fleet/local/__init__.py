"""A whole fleet on this machine: Redis, Scrapyd hosts and a site to crawl."""
