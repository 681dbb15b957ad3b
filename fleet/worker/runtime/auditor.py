"""Tells whether a page that its site called unchanged gives other items or links than it did."""

import hashlib
from collections import Counter
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, ClassVar, NamedTuple

from itemadapter import ItemAdapter, is_item
from scrapy import Request

from ...redaction import is_secret
from ...store.project.trust import Trust

# These bound what a page takes, even if its items have data for names.
MAX_FIELDS, MAX_DEPTH = 200, 4
_MAX_KNOWN_FIELDS = 10_000
# How many identical pages must have had a field, to show that it comes from the page.
ENOUGH_PAGES = 10
_ITEMS, _REQUESTS, _OTHER_FIELDS = "(items)", "(requests)", "(other fields)"
_PLAIN = (str, int, float, bool, type(None))


class Outputs(dict[str, int]):
    """A digest of each field of what a callback has yielded, whatever the order."""

    def add(self, output: Any) -> None:
        with suppress(Exception):  # It reads the project's own classes.
            if isinstance(output, Request):
                self._add(_REQUESTS, f"{output.url} {output.body!r}" if output.body else output.url)
                for name, value in (*output.cb_kwargs.items(), *output.meta.items()):
                    self._add(f"{_REQUESTS}.{name}", value)
            elif output is not None:
                self._add(_ITEMS, "")
                for name, value in ItemAdapter(output).items():
                    self._add(str(name), value)

    def _add(self, name: str, value: Any, depth: int = MAX_DEPTH) -> None:
        is_nested = depth and type(value) not in _PLAIN
        if is_nested and isinstance(value, list | tuple | set | frozenset):
            for each in value:
                self._add(name, each, depth - 1)
        elif is_nested and is_item(value):
            for inner, each in ItemAdapter(value).items():
                self._add(f"{name}.{inner}", each, depth - 1)
        elif name in self or not is_secret(name, "?"):
            name = name if name in self or len(self) < MAX_FIELDS else _OTHER_FIELDS
            digest = hashlib.blake2b(str(value).encode(errors="replace"), digest_size=4).digest()
            self[name] = (self.get(name, 0) + int.from_bytes(digest, "big")) % 2**32


class OutputWatch:
    """The spider middleware nearest the spider, as the others drop links that were seen before."""

    outputs_of: ClassVar[Callable[[object], Outputs]]

    def process_spider_output(
        self, response: Any, result: Iterable[Any], spider: Any = None
    ) -> Iterator[Any]:
        outputs = OutputWatch.outputs_of(response)
        for output in result:
            outputs.add(output)
            yield output

    async def process_spider_output_async(
        self, response: Any, result: AsyncIterable[Any], spider: Any = None
    ) -> AsyncIterator[Any]:
        outputs = OutputWatch.outputs_of(response)
        async for output in result:
            outputs.add(output)
            yield output


class Suspect(NamedTuple):
    url: str
    fields: frozenset[str]


class Auditor:
    """A callback can't be run on both bodies, as it may change the spider. So its outputs are
    compared with the last run's. Those may also differ for a scrape time, or for a new release.
    The pages whose bodies are identical show which fields do."""

    def __init__(self, trust: Trust) -> None:
        self._ignored = [f".{path}." for path in trust.ignored_fields]
        self._is_same_release = trust.is_same_release
        self._compared, self._differed = Counter[str](), Counter[str]()

    def learn(self, before: Mapping[str, int], now: Mapping[str, int]) -> None:
        """From a page that is identical."""
        if len(self._compared) < _MAX_KNOWN_FIELDS:
            self._compared.update(before.keys() | now.keys())
            self._differed.update(differences(before, now))

    def telling(self, fields: Iterable[str]) -> list[str]:
        """Those that are not known to differ for another reason than the page."""
        return [name for name in fields if not self._is_noise(name)]

    def is_sure(self, fields: Iterable[str], *, is_last_chance: bool) -> bool:
        """That one of these telling fields comes from the page."""
        least = int(not self._is_same_release) if is_last_chance else ENOUGH_PAGES
        return any(self._compared[name] >= least for name in fields)

    def _is_noise(self, name: str) -> bool:
        # A few differ as their request brought them from another page. New code may change any few.
        usual = self._compared[name] // 2 if self._is_same_release else 0
        return self._differed[name] > usual or any(path in f".{name}." for path in self._ignored)


def differences(before: Mapping[str, int], now: Mapping[str, int]) -> frozenset[str]:
    return frozenset(name for name, _ in before.items() ^ now.items())
