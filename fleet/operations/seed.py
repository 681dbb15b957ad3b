"""Add start URLs, whether or not workers run."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace

from fleet.context import LOCK_WAIT_SECONDS, Context
from fleet.crawls.crawl import Crawl
from fleet.crawls.seed_target import target_for
from fleet.crawls.seeding import Seeded, Seeder, SeedingInterruptedError
from fleet.crawls.snapshot import take_snapshot
from fleet.errors import FleetError, UsageError
from fleet.jobs.probe import with_current_info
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
    try:
        target = target_for(_crawl_to_seed(fleet, spider, args), spool, priority)
    except KeyboardInterrupt:
        raise SeedingInterruptedError("Interrupted. Nothing was added.", "Run it again.") from None
    return Seeder(fleet, target, spool, once=False, offset=offset).run()


def _crawl_to_seed(fleet: Context, spider: str, args: Mapping[str, str]) -> Crawl:
    """Its start key can depend on its arguments, and is never guessed."""
    crawl = take_snapshot(fleet, ()).crawl(spider)
    if crawl.config.start_key and not crawl.is_deployed:
        if args:
            raise UsageError(f"-a has no effect: fleet did not deploy {spider}.", "Leave it out.")
        return replace(crawl, info=None)
    if crawl.snapshot.release is None:
        raise FleetError(
            f"{spider}'s start key is not known, as there is no release yet.",
            f"Run `fleet deploy`, or set start_key and start_key_type under [spiders.{spider}].",
        )
    fleet.release_with(spider)
    desired = replace(crawl.desired, args=dict(args) or crawl.desired.args)
    if (asked := replace(crawl, desired=desired)).has_current_info:
        return asked

    with fleet.locked(f"seed {spider}", LOCK_WAIT_SECONDS):
        crawl = take_snapshot(fleet, confirm=True).crawl(spider)
        is_running = any(not worker.foreign for worker in crawl.workers)
        if is_running and desired.args != crawl.desired.args:
            raise UsageError(
                "Workers are already running with other arguments. All workers of a crawl share "
                "the same arguments.",
                f"Leave out -a, or run `fleet stop {spider}` first.",
            )
        if is_running and crawl.info:  # Seeds go where the running workers look.
            return crawl
        return with_current_info(replace(crawl, desired=desired))
