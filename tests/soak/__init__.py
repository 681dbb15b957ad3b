"""A long crawl under seeded faults, with fleet's runtime and without. Run by scripts/soak."""
