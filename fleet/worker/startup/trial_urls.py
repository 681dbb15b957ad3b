"""Has a trial begin at the URLs that it was given. That spares it a probe for the seeds' form."""

import json
from typing import Any

from ...store.crawl.frontier import TRIAL_URLS, Seeding
from ...store.project.spiders import SpiderInfo
from ..compat.start import start_from
from ..job import Job
from ..probe.spider_info import seed_format


def use_trial_urls(spider: Any, job: Job, info: SpiderInfo) -> None:
    urls = json.loads(job.settings.get(TRIAL_URLS, "[]"))
    if urls and info.keys.start:
        is_json = seed_format(spider, may_try=True) == "json"
        seeds = [
            (json.dumps({"url": url}) if is_json else url).encode(info.encoding) for url in urls
        ]
        names = job.store.names.crawl(job.crawl_id(spider.name))
        Seeding(job.store.client, names, info.keys.start, "list").add(seeds)
    elif urls:
        start_from(spider, urls)
