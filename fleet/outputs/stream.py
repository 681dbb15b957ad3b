"""A destination that passes batches on: to a pipe, or to the screen."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from fleet.outputs.destination import Destination
from fleet.outputs.records import Batch
from fleet.outputs.seen import SeenKeys


class Stream(Destination):
    name = id = "standard output"

    def __init__(self, emit: Callable[[Batch], None], key: str | None) -> None:
        self._emit, self._has_key = emit, bool(key)
        self._seen = SeenKeys(key)

    @contextmanager
    def opened(self) -> Iterator[None]:
        with closing(self._seen):
            yield

    def drops_repeats(self) -> bool:
        return self._has_key

    def write(self, batch: Batch) -> int:
        new = self._seen.keep_new(batch)
        if new:
            self._emit(new)
        return len(batch) - len(new)
