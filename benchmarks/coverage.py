"""The share of a worker's CPU time that goes to counting its items' fields."""

import json

from benchmarks.crawlers import Crawlers
from benchmarks.harness import Result, fleet
from benchmarks.site import Shape

# The items' layout and kind, how many each page gives, and the pages.
WORKS = (
    ("nested", "dict", 1, 1500),
    *(("flat", kind, 20, 400) for kind in ("dict", "Item", "dataclass")),
    ("nested", "dict", 20, 800),
)
MOST = 0.03


def coverage(bench):
    crawlers, record = Crawlers(bench), bench.folder / "samples.json"
    inventory, seed = crawlers.inventory, f"{crawlers.site.url}/p/0"
    for layout, kind, per_page, pages in WORKS:
        counting = samples = 0
        for _ in range(bench.repeats):
            crawlers.site.reshape(Shape(pages, delay=0))
            given = {"layout": layout, "kind": kind, "per_page": per_page, "record": record}
            args = [f"--arg={name}={value}" for name, value in given.items()]
            fleet(inventory, "start", "fields", "--fresh", "--url", seed, "--wait", *args)
            fleet(inventory, "stop")
            [status] = json.loads(fleet(inventory, "status", "fields", "--json"))["spiders"]
            assert status["fields"]["url"] == 1
            more_counting, more_samples = json.loads(record.read_text())
            counting, samples = counting + more_counting, samples + more_samples
        assert counting, "The sampler does not know the functions that count"
        work = f"Field coverage, {per_page} {layout} {kind}(s) a page"
        figures = (f"{counting:,} samples", f"{samples:,} samples", f"{counting / samples:.1%}")
        yield Result(work, "the whole worker", *figures, f"{MOST:.0%}", counting < samples * MOST)


CASES = {"coverage": coverage}
