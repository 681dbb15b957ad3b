"""Runs first in each Python process that the tests start, of which there are several hundred.

Most live for a second or two, and would spend a sixth of it collecting garbage among their imports.
"""

import atexit
import gc

# The first threshold stays as it is, since a worker leaves a tuned collector alone.
gc.set_threshold(gc.get_threshold()[0], 1000, 1000)
atexit.register(gc.freeze)
