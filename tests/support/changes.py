"""Runs that want changes, with no worker: what one would note is made from a model of a site."""

import json
from dataclasses import replace
from itertools import count

from fleet import Fleet
from fleet.control.loop import record_endings
from fleet.placeholders import Times
from fleet.runs.output import destinations_of, with_changes
from fleet.store import trail
from fleet.store.project.runs import Changes, Check, Run
from fleet.store.project.spiders import Keys, SpiderInfo
from tests.support.item_rig import read

MISSED = [Check("min_items", False, 5, 3)]


def page(*items, links=(), status=200, to=None):
    """It redirects if it has a `to`. A number stands for the item with that sku."""
    items = [{"sku": item} if isinstance(item, int) else item for item in items]
    return {"items": items, "links": links, "status": status, "to": to}


def notes_of(site, tracking, start):
    """The lines of the items and of the pages. A page that the site lacks is a 404."""

    def id_of(url):
        return trail.page_id(url.encode(), url)

    items, pages, queue, seen = [], [], [(start, tracking.start)], {start}
    for url, parent in queue:
        own, found = id_of(url), site.get(url, page(status=404))
        mark = {200: trail.READ, 404: trail.MISSING}.get(found["status"], trail.FAILED)
        pages += [own + trail.LINKED + parent]
        pages += [own + (trail.REDIRECTED + id_of(found["to"]) if found["to"] else mark)]
        if mark == trail.READ:
            items += [tracking.comparison.line(json.dumps(i).encode(), own) for i in found["items"]]
            links = [found["to"]] if found["to"] else found["links"]
            pages += [id_of(link) + trail.ALSO_LINKED + own for link in links if link in seen]
            queue += [(link, own) for link in links if link not in seen]
            seen.update(links)
    return items, pages


def applied(known, records, key=lambda item: item["sku"]):
    """Strictly: each record must suit what its reader has."""
    known = dict(known)
    for record in records:
        item, before = record["item"], record["before"]
        old = known.pop(key(item), None)
        assert (old is None) == (record["change"] == "added"), record
        if record["change"] == "removed":
            assert item == old
        else:
            assert all(old.get(name) == value for name, value in before.items())
            known[key(item)] = item
    return known


def summary(records):
    return sorted((record["change"], record["item"].get("sku")) for record in records)


class Nights:
    def __init__(self, rig, **spider):
        self.rig, self._numbers = rig, count(1)
        rig.config["project"]["keep_runs"] = 1000
        self.configure(**{"unique": "sku"} | spider)

    def configure(self, **spider):
        self.rig.config["spiders"]["shop"] = self.rig.config["spiders"]["shop"] | spider
        self.fleet = Fleet.load(self.rig.inventory)

    def ended(self, site, to="{run}.jsonl", start="/", append=False, **fields):
        """It has yet to write its changes."""
        store, number = self.fleet.store, next(self._numbers)
        fields = {"outcome": "done", "attempts": 1, "can_resume": True} | fields
        run = Run(f"{number:08x}", "shop", store.now(), **fields)
        typed = Changes(to, append=append)
        run = with_changes(self.fleet, run, typed, Times(store.now()), self.rig.folder)
        keys = Keys.of_run(store.names.crawl(run.crawl))
        store.runs.save_info(run.crawl, SpiderInfo("", keys, leases=True))
        for each in destinations_of(self.fleet, run):
            each.reserve()
        return store.runs.save(self.crawled(run, site, start))

    def crawled(self, run, site, start="/"):
        items, pages = notes_of(site, trail.Tracking.of(run.settings), start)
        names = self.fleet.store.names.crawl(run.crawl)
        for key, lines in ((names.trail_items, items), (names.trail_pages, pages)):
            if lines:
                self.rig.redis.rpush(key, *lines)
        failed = sum(line.endswith(trail.FAILED) for line in pages)
        return replace(
            run, pages=len({line[: trail.ID] for line in pages}), items=len(items), failed=failed
        )

    def finish(self, *runs):
        return record_endings(self.fleet, runs)

    def night(self, site, **options):
        """The records that it has published."""
        [self.last] = self.finish(self.ended(site, **options))
        assert not self.last.owes_output, self.last.write_error
        return self.records_of(self.last)

    def records_of(self, run):
        return run.changes.written and read(self.rig.folder / run.changes.written)
