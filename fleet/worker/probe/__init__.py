"""Finds out what a built spider is really like: its Redis keys, seed format and guarantees."""
