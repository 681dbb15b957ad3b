"""Runs a command, and writes its seconds, peak megabytes and CPU-seconds to a file.

This is a small process of its own because a child's peak memory is never less than its parent's.
"""

import os
import sys
import time
from pathlib import Path

report, *command = sys.argv[1:]
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(command[0], command, os.environ), 0)
seconds = time.perf_counter() - start
peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
Path(report).write_text(f"{seconds} {peak_bytes / 1e6} {usage.ru_utime + usage.ru_stime}")
sys.exit(os.waitstatus_to_exitcode(status))
