"""Scrapyd's processes: starting and stopping them, how they ended, and their logs."""
