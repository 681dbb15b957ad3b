"""The workers' logs: merged, followed, or grouped by error."""
