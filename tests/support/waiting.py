import time

import psutil


def wait_for(condition, timeout=90):
    """Poll until `condition()` is truthy, and return what it gave."""
    deadline, spent = time.monotonic() + timeout, time.thread_time()
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Still false after {timeout} s: {condition}"
        # A costly one, such as a command, is asked less often, or it would starve what it awaits.
        time.sleep(min(max(0.05, 4 * (time.thread_time() - spent)), 0.3))
        spent = time.thread_time()
    return result


def long_delay():
    """A download delay that outlasts a test. Scrapy 2.20 counts a site's first delay, which may be
    half as long again, from the machine's boot. So on a new machine it has to be shorter."""
    return min(600, max(40, int(time.monotonic() / 2)))


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
