"""What a lone worker tells Redis of the requests in the project's scheduler."""

import json
from types import SimpleNamespace

from scrapy import Request

from fleet.worker.runtime.lone import SAMPLED_CHARACTERS, OwnQueue
from fleet.worker.secrets import Secrets


def test_the_sample_has_no_secret_nor_the_start_of_one():
    secrets = Secrets({"secrets": {"api_key": "hunter2hunter2"}, "redis_url": "redis://a"})
    queue = OwnQueue(SimpleNamespace(enqueue_request=lambda request: True))
    short, long = "http://a.test/", "http://a.test/".ljust(SAMPLED_CHARACTERS - 12, "a")
    requests = [Request(f"{url}?key=hunter2hunter2") for url in (short, long)]
    assert all(map(queue.push, requests))
    urls = [json.loads(line)["url"] for line in queue.sample(secrets).splitlines()]
    assert urls == [f"{long}?key=***", f"{short}?key=***"]
