"""Tests that need no Redis and no Scrapyd."""
