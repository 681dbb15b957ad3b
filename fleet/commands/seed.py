"""Add start URLs, whether or not workers run."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack

from fleet.context import Context
from fleet.crawls.probe import crawl_to_seed
from fleet.crawls.seeding import Seeded, Seeder, SeedingInterruptedError, target_for
from fleet.seeds import SeedInput, Spool, read_seeds


class SeedPreview:
    """The seeds that would be added, to be iterated once."""

    def __init__(self, fleet: Context, given: SeedInput) -> None:
        self._open = ExitStack()
        self._spool = spool = self._open.enter_context(read_seeds(given, fleet.operator))
        self.count, self.repeats, self.invalid = spool.count, spool.repeats, spool.invalid

    def __iter__(self) -> Iterator[str]:
        with self._open:
            for seeds in self._spool:
                yield from seeds


def seed(
    fleet: Context,
    spider: str,
    spool: Spool,
    *,
    args: Mapping[str, str],
    priority: int | None = None,
    offset: int = 0,
) -> Seeded:
    """Add every seed but the first `offset`, which an earlier run has dealt with."""
    fleet.require_own_project()
    try:
        target = target_for(crawl_to_seed(fleet, spider, args).crawl, spool, priority)
    except KeyboardInterrupt:
        raise SeedingInterruptedError("Interrupted. Nothing was added.", "Run it again.") from None
    return Seeder(fleet, target, spool, once=False, offset=offset).run()
