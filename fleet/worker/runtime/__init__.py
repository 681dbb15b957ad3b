"""The worker runtime: a crawl that loses nothing and knows when it is done.

A worker *claims* seeds and requests under a lease. What a request leads to is committed together
with the end of its claim, or refused with it. docs/design/architecture.md follows one
request through.
"""
