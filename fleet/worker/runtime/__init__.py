"""The worker runtime, which makes a crawl lose nothing and know when it is done.

A worker *claims* seeds and requests under a lease. A request's items are committed to Redis in the
same step that ends its claim, and are refused if the lease was lost. Start at scheduler.py,
which shared.py and lone.py extend.
"""
