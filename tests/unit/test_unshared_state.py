from scrapy import Spider
from scrapy.settings import Settings

from fleet.worker.probe.state import state_warnings


class Stateless(Spider):
    name = "stateless"

    def __init__(self, pipelines=()):
        self.settings = Settings({"ITEM_PIPELINES": dict.fromkeys(pipelines, 1)})

    def parse(self, response):
        item = {}
        item["name"] = self.name
        self.crawler.stats.inc_value("pages")
        yield item


class Stateful(Stateless):
    def parse(self, response):
        self.page += 1
        self.seen.add(response.url)
        self.titles[response.url] = ""


class Batches:
    def process_item(self, item):
        self.batch.append(item)


class DropsRepeats:
    def process_item(self, item):
        if item["id"] not in self.ids:
            self.ids.add(item["id"])


def test_only_state_that_can_change_the_result_is_warned_of():
    assert list(state_warnings(Stateless([Batches]))) == []
    of_spider, of_pipeline = state_warnings(Stateful([Batches, DropsRepeats]))
    assert "changes self.page, self.seen, self.titles as it crawls" in of_spider
    assert of_pipeline.startswith("DropsRepeats remembers items in self.ids.")
