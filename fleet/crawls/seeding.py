"""Adding checked seeds to a start key, and saying exactly how many, however that ends."""

from collections.abc import Iterator
from dataclasses import dataclass

from redis import RedisError, ResponseError

from fleet.context import Context
from fleet.crawls.seed_target import Target
from fleet.errors import Exit, FleetError
from fleet.results import Result
from fleet.seeds import Batch, Spool
from fleet.store.crawl.seeding import Receipt, Seeding


@dataclass(frozen=True)
class Seeded(Result):
    """`skipped` were before the offset or accepted earlier. `already_waiting` were in the key."""

    spider: str
    key: str | None = None
    added: int = 0
    already_waiting: int = 0
    skipped: int = 0
    repeats: int = 0
    invalid: int = 0


class SeedingStoppedError(FleetError):
    """`in_doubt` more may have been added, when Redis could no longer be asked."""

    def __init__(self, reason: FleetError, added: int, in_doubt: int, total: int, hint: str):
        doubt = f", and the next {in_doubt:,} may have been" if in_doubt else ""
        super().__init__(
            f"{reason.cause} {added:,} of {total:,} start URLs were added{doubt}.",
            f"{reason.next_step} {hint}".strip(),
        )
        self.exit = reason.exit
        self.added, self.in_doubt = added, in_doubt

    @property
    def details(self) -> dict[str, int]:
        return {"added": self.added, "in_doubt": self.in_doubt}


class SeedingInterruptedError(FleetError):
    exit = Exit.INTERRUPTED


class Seeder:
    """With `once`, it skips seeds that the crawl has accepted before. That needs the lock."""

    def __init__(
        self, fleet: Context, target: Target, spool: Spool, *, once: bool, offset: int = 0
    ) -> None:
        self._fleet, self._target, self._spool = fleet, target, spool
        self._once, self._offset = once, offset
        names = fleet.store.names.crawl(target.crawl)
        self._seeding = Seeding(fleet.store.client, names, target.key, target.kind, target.priority)
        self._total = spool.count
        self._skipped = min(offset, self._total)
        self._receipt = Receipt()
        self._offered = 0

    def run(self) -> Seeded:
        try:
            self._send_all()
        except KeyboardInterrupt:
            raise self._stopped(SeedingInterruptedError("Interrupted.")) from None
        except RedisError as error:
            if isinstance(error, ResponseError):  # A refusal, so that batch is not in doubt.
                self._offered = self._receipt.sent
            raise self._stopped(self._fleet.explain(error)) from None
        target, spool, added = self._target, self._spool, self._receipt.added
        waiting = self._total - self._skipped - added
        return Seeded(
            target.spider, target.key, added, waiting, self._skipped, spool.repeats, spool.invalid
        )

    def _send_all(self) -> None:
        batches = self._unaccepted() if self._once else self._spool.batches
        # Seeds outlive --fresh, and a list would take a second copy of each.
        waiting = self._waiting() if self._once and batches else set()
        for batch, seeds in self._in_sending_order(batches):
            new = [seed for seed in seeds if hash(seed) not in waiting] if waiting else seeds
            self._offered += len(new)
            self._receipt = self._seeding.add(new, batch.name if self._once else None)
            done = self._skipped + self._receipt.sent
            self._fleet.operator.progress("Adding start URLs", done, self._total)

    def _unaccepted(self) -> list[Batch]:
        batches = self._spool.batches
        accepted = self._seeding.are_accepted([batch.name for batch in batches])
        rest = [batch for batch, known in zip(batches, accepted, strict=True) if not known]
        self._skipped = self._total - sum(batch.count for batch in rest)
        return rest

    def _waiting(self) -> set[int]:
        return {hash(seed) for page in self._seeding.waiting_in_list() for seed in page}

    def _in_sending_order(self, batches: list[Batch]) -> Iterator[tuple[Batch, list[bytes]]]:
        step, to_skip = -1 if self._seeding.goes_to_front else 1, self._offset
        for batch in batches[::step]:
            if to_skip < batch.count:
                yield batch, self._target.encode(self._spool.seeds_in(batch)[::step][to_skip:])
            to_skip = max(0, to_skip - batch.count)

    def _stopped(self, reason: FleetError) -> SeedingStoppedError:
        try:
            receipt, in_doubt = self._seeding.settle(), 0
        except (RedisError, KeyboardInterrupt):
            receipt, in_doubt = self._receipt, self._offered - self._receipt.sent
        done = self._skipped + receipt.sent
        how = "" if self._once or not done else f" with --offset {done}"
        hint = f"To add the rest, run the command again{how}."
        return SeedingStoppedError(reason, receipt.added, in_doubt, self._total, hint)
