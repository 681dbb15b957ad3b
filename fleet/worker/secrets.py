"""A job's passwords, from its egg or given by a flag: looking them up, and masking them."""

import hashlib
import logging
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial
from typing import Any, TextIO
from urllib.parse import quote, quote_plus, unquote

from ..redaction import MASK, pattern_of
from ..store.project.spiders import with_dates

_URL_LOGIN = re.compile(r"(https?|socks5h?)?://([^\s/:]*):?([^\s/]*)@")
_HIDDEN = re.compile(r"\*{3}[0-9a-f]{6}\*{3}")


class Secrets:
    def __init__(
        self,
        deployment: Mapping[str, Any],
        given: Iterable[Any] = (),
        dates: dict[str, str] | None = None,
    ) -> None:
        self._dates = dates or {}
        self._by_name: dict[str, Any] = deployment["secrets"]
        own = (v for name, v in self._by_name.items() if name not in deployment.get("readable", ()))
        texts = {value for value in (*own, *given) if isinstance(value, str)}
        texts |= {with_dates(text, self._dates) for text in texts}
        texts.update(deployment.get("masked", ()))
        logins = _URL_LOGIN.findall(" ".join([deployment["redis_url"], *texts]))
        # Web services, proxies among them, may take a key as the user and no password.
        in_urls = {password or (user if is_web else "") for is_web, user, password in logins}
        texts |= {*in_urls, *map(unquote, in_urls)}
        self._texts = texts
        self._pattern = pattern_of(frozenset(texts))

    def look_up(self, references: Mapping[str, str]) -> dict[str, Any]:
        return {name: self._by_name[reference] for name, reference in references.items()}

    def look_up_arguments(self, references: Mapping[str, str]) -> dict[str, str]:
        found = self.look_up(references)
        return {name: with_dates(value, self._dates) for name, value in found.items()}

    def mask(self, text: str) -> str:
        return self._pattern.sub(MASK, text) if self._pattern else text

    def hide(self, text: str) -> str:
        """Masked in such a way that a worker with the same secrets can `reveal` them."""
        return self._pattern.sub(lambda found: _hidden(found[0]), text) if self._pattern else text

    def reveal(self, text: str) -> str:
        return _HIDDEN.sub(lambda found: self._by_mask.get(found[0], MASK), text)

    @staticmethod
    def is_hidden(text: str) -> bool:
        return _HIDDEN.fullmatch(text) is not None

    @cached_property
    def _by_mask(self) -> dict[str, str]:
        quoted = (
            f(text.encode(errors="replace")) for text in self._texts for f in (quote, quote_plus)
        )
        return {_hidden(text): text for text in (*self._texts, *quoted)}

    def excerpt(self, text: str, length: int) -> str:
        """The start of a text, masked and fit to be stored."""
        return self.mask(text)[:length].encode(errors="replace").decode()

    def keep_out_of(self, *streams: TextIO) -> None:
        """Scrapyd puts what a process prints, a last traceback too, in its own log."""
        for stream in streams if self._pattern else ():
            stream.write = partial(self._write_masked, stream.write)  # type: ignore[method-assign]

    def _write_masked(self, write: Callable[[str], int], text: str) -> int:
        write(self.mask(text))
        return len(text)

    def keep_out_of_logs(self) -> None:
        """Scrapy logs the settings that differ from its defaults, and projects log their own."""
        if self._pattern is None:
            return
        format_record = logging.Formatter.format

        def format_masked(formatter: logging.Formatter, record: logging.LogRecord) -> str:
            return self.mask(format_record(formatter, record))

        logging.Formatter.format = format_masked  # type: ignore[method-assign, assignment]


def _hidden(text: str) -> str:
    """Too little of a hash to check guesses of a password against."""
    digest = hashlib.blake2b(text.encode(errors="replace"), digest_size=3).hexdigest()
    return f"{MASK}{digest}{MASK}"
