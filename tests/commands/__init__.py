"""The command line on real hosts."""
