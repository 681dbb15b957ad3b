"""A page whose items take many calls to store. tests/store has the faults on the way."""

from tests.support.waiting import wait_for

SPIDER = """
from scrapy.exceptions import CloseSpider
from scrapy_redis.spiders import RedisSpider


class Large(RedisSpider):
    name = "large"

    def parse(self, response):
        for n in range(40):
            yield {"n": n, "text": "x" * 600_000}
        raise CloseSpider("enough")
"""


def test_a_worker_that_closes_stores_the_whole_page_first(rig, site):
    rig.keep_hosts("a")
    rig.write("lab/spiders/large.py", SPIDER)
    rig.run("deploy")
    rig.start("large", "--url", site.seed, exit=None)
    wait_for(lambda: site.hits and not rig.pids("a"))
    assert sorted(item["n"] for item in rig.items("large")) == list(range(40))
    assert not rig.redis.keys("*parts")
