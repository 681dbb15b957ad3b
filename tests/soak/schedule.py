"""Which fault comes when. It depends only on the seed and the size of the site."""

import random
from collections.abc import Callable
from dataclasses import dataclass

from tests.soak.faults import KINDS
from tests.soak.stage import HOSTS

# Shares of the site. The last leaves room for a crawl that loses pages to meet every fault.
FIRST, LAST = 0.05, 0.7
SHORTEST_SECONDS, LONGEST_SECONDS = 2, 5


@dataclass(frozen=True)
class Fault:
    """`at` is a number of requests to the site."""

    at: int
    kind: Callable
    host: str
    seconds: int

    def inject(self, stage):
        self.kind(stage, self.host, self.seconds)

    def __str__(self):
        return KINDS[self.kind].format(host=self.host, seconds=self.seconds)


def schedule(seed, pages):
    """Every kind once, each in the first half of its own stretch of the crawl."""
    chance = random.Random(seed)
    stretch = (LAST - FIRST) / len(KINDS)
    return [
        Fault(
            at=int(pages * (FIRST + stretch * (place + chance.random() / 2))),
            kind=kind,
            host=chance.choice(HOSTS),
            seconds=chance.randint(SHORTEST_SECONDS, LONGEST_SECONDS),
        )
        for place, kind in enumerate(chance.sample(list(KINDS), len(KINDS)))
    ]
