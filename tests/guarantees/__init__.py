"""What a crawl promises, on real hosts and through faults."""
