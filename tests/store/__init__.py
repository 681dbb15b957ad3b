"""Tests that need Redis and no Scrapyd."""
