"""Scrapy's own delays and download slots, as the sites see them."""

import time
from collections import defaultdict

from tests.support.site import links
from tests.support.waiting import long_delay, wait_for
from tests.support.web import Reply

POLITE = {"CONCURRENT_REQUESTS_PER_DOMAIN": 1, "RANDOMIZE_DOWNLOAD_DELAY": False}


def test_a_site_with_a_long_delay_is_not_hoarded_and_holds_up_no_other(lab, web):
    times = defaultdict(list)

    def respond(request):
        times[request.headers["Host"].partition(":")[0]].append(time.monotonic())
        return links(*(f"/{n}" for n in range(1, 9))) if request.path == "/0" else Reply("<html>")

    slow = web(respond).url
    slots = {"127.0.0.1": {"delay": long_delay()}}
    settings = POLITE | {"DOWNLOAD_DELAY": 0.2, "DOWNLOAD_SLOTS": slots}
    lab.config["spiders"]["tree"] = {"settings": settings}
    lab.start("tree", *(part for n in range(10, 40) for part in ("--url", f"{slow}/{n}")))
    lab.await_items(2)  # A delay is each worker's own.
    wait_for(lambda: lab.spider()["in_flight"] == 0)
    assert lab.redis.llen("tree:start_urls") == 28

    lab.run("seed", "tree", "--url", slow.replace("127.0.0.1", "localhost") + "/0")
    lab.await_items(11)
    assert len(times["127.0.0.1"]) == 2
    by_time = sorted(times["localhost"])
    assert min(later - at for at, later in zip(by_time, by_time[4:], strict=False)) > 0.2
    wait_for(lambda: (lab.spider()["queue"], lab.spider()["in_flight"]) == (28, 0))
