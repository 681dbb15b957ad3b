"""Reaching Redis: one server, Sentinel or Cluster, and running Lua on it."""
