"""Comparing a run's items with what is known from earlier ones, in bounded memory."""
