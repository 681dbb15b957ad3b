"""Runs: finite crawls that wait in Redis for a slot, and keep a record of how they ended."""
