"""A mapping that forgets its oldest entries, as a crawl has no bound on its sites and pages."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import TypeVar

_MAX_ENTRIES = 10_000
T = TypeVar("T")


class Recent(OrderedDict[Hashable, T]):
    def put(self, key: Hashable, value: T) -> None:
        self[key] = value
        self.move_to_end(key)
        if len(self) > _MAX_ENTRIES:
            self.popitem(last=False)
