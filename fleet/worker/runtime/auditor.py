"""Tells whether a page that its site called unchanged gives other items or links than it did."""

import hashlib
import logging
from collections import Counter
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, ClassVar

from itemadapter import ItemAdapter, is_item
from scrapy import Request

from ...redaction import is_secret
from ...storage.pages import site_of_url
from ...store.crawl.results import WorkResult
from ...store.project.trust import CLEARED, LIED, SUSPECT, Trust

# These bound what a page takes, even if its items have data for names.
MAX_FIELDS, MAX_DEPTH = 200, 4
_MAX_KNOWN_FIELDS = 10_000
# How many identical pages must have had a field, to show that it comes from the page.
ENOUGH_PAGES = 10
_ITEMS, _REQUESTS, _OTHER_FIELDS = "(items)", "(requests)", "(other fields)"
_PLAIN = (str, int, float, bool, type(None))

logger = logging.getLogger("fleet")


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


class Auditor:
    """A callback can't be run on both bodies, as it may change the spider. So its outputs are
    compared with the last run's. Those may also differ for a scrape time, or for a new release.
    The pages whose bodies are identical show which fields do, and a suspect waits for enough.

    Results are reported at once, so a suspect counts against its site even if this worker dies.
    """

    def __init__(
        self, trust: Trust, report: Callable[[WorkResult], None], *, trusts_any: bool
    ) -> None:
        self._ignored = tuple(f".{path}." for path in trust.ignored_fields)
        self._is_same_release, self._report = trust.is_same_release, report
        self._trusts_any, self._distrusted = trusts_any, set(trust.distrusted)
        self._compared, self._differed = Counter[str](), Counter[str]()
        self._suspects: dict[tuple[str, frozenset[str]], str] = {}  # A URL, by site and fields.
        self._liars: set[str] = set()
        self.has_trusted = False

    def trusts(self, site: str) -> bool:
        return self._trusts_any and site not in self._distrusted

    def learn(self, before: Mapping[str, int], now: Mapping[str, int]) -> None:
        """From the outputs of a page that is identical."""
        if len(self._compared) < _MAX_KNOWN_FIELDS:
            self._compared.update(before.keys() | now.keys())
            self._differed.update(differences(before, now))
        self.judge()

    def compare(self, url: str, before: Mapping[str, int] | None, now: Mapping[str, int]) -> None:
        """The outputs of a page that was called unchanged, and has another body."""
        if before is None:  # The last run kept its pages, but was not incremental.
            self.condemn(url, is_proven=False)
        elif fields := self._telling(differences(before, now)):
            if (site := site_of_url(url), fields) not in self._suspects:
                self._suspect(url)
                self._suspects[site, fields] = url
            self.judge()

    def judge(self, *, is_last_chance: bool = False) -> None:
        for (site, differing), url in list(self._suspects.items()):
            fields = self._telling(differing)
            evidence = max((self._compared[name] for name in fields), default=0)
            if not fields:
                self._count(CLEARED, url)
            elif evidence >= ENOUGH_PAGES or is_last_chance:
                # A site that is not trusted may have no identical pages, and would never be again.
                is_proven = evidence > 0 or (self._is_same_release and self.trusts(site))
                self._distrust(url, f"other values of {', '.join(sorted(fields))}", is_proven)
            else:
                continue
            del self._suspects[site, differing]

    def condemn(self, url: str, *, is_proven: bool = True) -> None:
        """For a page that has changed, and has no outputs to compare."""
        self._suspect(url)
        self._distrust(url, "another response", is_proven)

    def _suspect(self, url: str) -> None:
        if self.trusts(site_of_url(url)):
            self._count(SUSPECT, url)

    def _distrust(self, url: str, what: str, is_proven: bool) -> None:
        """Only a lie that is proven counts beyond this run."""
        site = site_of_url(url)
        if is_proven and site not in self._liars:
            self._liars.add(site)
            self._count(LIED, url)
        if self.trusts(site):
            self._distrusted.add(site)
            logger.warning("%s gives %s, though its site called it unchanged", url, what)
            if self.has_trusted:  # The sooner it begins again, the fewer stale items there are.
                self._report(WorkResult.refusal(f"{site} called a changed page unchanged."))

    def _telling(self, fields: Iterable[str]) -> frozenset[str]:
        """Those that are not known to differ for another reason than the page."""
        return frozenset(name for name in fields if not self._is_noise(name))

    def _is_noise(self, name: str) -> bool:
        # A few differ as their request brought them from another page. New code may change any few.
        usual = self._compared[name] // 2 if self._is_same_release else 0
        return self._differed[name] > usual or self._is_ignored(f".{name}.")

    def _is_ignored(self, path: str) -> bool:
        """A request may carry a part of an item under any name."""
        if path.startswith(f".{_REQUESTS}"):
            return any(each in path for each in self._ignored)
        return path.startswith(self._ignored)

    def _count(self, kind: str, url: str) -> None:
        self._report(WorkResult.increment(f"{kind}:{url}"))


def differences(before: Mapping[str, int], now: Mapping[str, int]) -> frozenset[str]:
    return frozenset(name for name, _ in before.items() ^ now.items())
