"""Every private or undocumented name of Scrapy, Scrapy-Redis and Twisted, and every patch to them.

This is the one package to check against a new Scrapy. It needs nothing else of the worker. Each
hook is one function, which takes the callbacks to run and hides the differences between releases.
It makes its changes with `hooks.wrap`, which fails if their target is missing.
"""
