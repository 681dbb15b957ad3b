"""One spider's crawl: its keys, seeds, queue, failures, items and state."""
