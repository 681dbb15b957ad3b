"""Moving items out of Redis: the exporter, and one destination for each format."""
