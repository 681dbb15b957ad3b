"""A project's records: its releases, spiders, jobs and supervision."""
