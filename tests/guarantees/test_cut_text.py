"""Half of a surrogate pair, as from an emoji that a site has cut, wherever text can go."""

import pytest

from tests.support.runs import Run
from tests.support.site import links

HALF = "cut \ud83d"
SPIDER = r"""
import scrapy
from scrapy.exceptions import CloseSpider

HALF = "cut \ud83d"


class Cut(scrapy.Spider):
    name = "cut"

    def __init__(self, url, text, **kwargs):
        super().__init__(**kwargs)
        self.start_urls, self.text = [url], text

    def parse(self, response):
        self.crawler.stats.inc_value(HALF)
        self.crawler.stats.set_value("text", HALF)
        yield {HALF: HALF, "argument": self.text, "setting": self.settings["TEXT"]}
        yield response.follow("/1", self.raises, meta={"download_slot": HALF, "cookiejar": HALF})

    def raises(self, response):
        yield response.follow("/2", self.closes)
        raise ValueError(HALF)

    def closes(self, response):
        raise CloseSpider(HALF)
"""


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_it_stops_no_run_and_no_command(rig, site, workers):
    site.routes = dict.fromkeys(("/0", "/1", "/2"), links())
    rig.write("lab/spiders/cut.py", SPIDER)
    rig.run("deploy")
    settings = {"TEXT": HALF, "SCHEDULER": "scrapy.core.scheduler.Scheduler"}
    settings["DUPEFILTER_CLASS"] = "scrapy.dupefilters.RFPDupeFilter"
    # Scrapy's newer default can't name such a download slot.
    settings["SCHEDULER_PRIORITY_QUEUE"] = "scrapy.pqueues.ScrapyPriorityQueue"
    run = Run(rig, "cut", "--workers", workers, settings=settings, url=site.seed, text=HALF)
    run.wait(exit=None)
    assert run.items == [{HALF: HALF, "argument": HALF, "setting": HALF}]
    assert (site.hits["/2"], list(run.failures)) == (1, [f"{site.url}/1"])
    assert run.result["stats"][HALF] == 1
    for command in ("runs", "failed", "sites", "logs", "items"):
        rig.run(command, "--run", run.id, exit=None)
    for command in ("runs", "jobs", "status"):
        rig.run(command, exit=None)


@pytest.mark.slow
def test_it_stops_no_start_and_no_stop(lab, site):
    lab.keep_hosts("a")
    options = ("-a", f"text={HALF}", "-s", f"TEXT={HALF}", "--url", site.seed, "--wait")
    lab.run("start", "tree", *options)
    lab.run("supervise", "--once")
    assert (lab.crawled(), lab.spider()["state"]) == (site.pages, "done")
    lab.run("stop", "tree")
