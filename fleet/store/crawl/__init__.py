"""One crawl's records: its seeds, queue, leases, failures and items."""
