"""Turning every input into seeds, each one line with a URL or with Scrapy-Redis's JSON.

All of it is read first, so that nothing is written unless all of it is good.
"""

import json
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from decimal import Decimal
from typing import Any

from fleet.errors import UsageError
from fleet.listener import Listener
from fleet.redaction import redact
from fleet.seeds.formats import read_source
from fleet.seeds.model import (
    SCHEME_HINT,
    STDIN,
    Entry,
    Found,
    Note,
    OrdinaryUrls,
    Problem,
    SeedInput,
    UnreadableError,
    key_of,
)
from fleet.seeds.source import NOT_TEXT, has_undecoded_bytes, open_source
from fleet.seeds.spool import Spool
from fleet.seeds.tables import is_url_name
from fleet.seeds.urls import is_bare_address, trimmed, url_problem, with_scheme

_LISTED_PROBLEMS = 20
_SHOWN_CHARACTERS = 80
_BETWEEN_CELLS = re.compile(r'[\s,;|"]+')
_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
_MAX_NAMED_KEYS = 10
_to_json = json.JSONEncoder(ensure_ascii=False, default=float).encode


@contextmanager
def read_seeds(options: SeedInput, listener: Listener) -> Iterator[Spool]:
    _refuse_contradictions(options)
    with closing(Spool(is_raw=options.raw)) as spool:
        reading = _Reading(options, spool, listener)
        for url in options.urls:
            reading.read_url(url)
        for file in options.files:
            reading.read_file(file)
        reading.finish()
        yield spool


def _refuse_contradictions(options: SeedInput) -> None:
    flags = {
        "--meta": options.meta,
        "--meta-column": options.meta_columns,
        "--columns-to-meta": options.columns_to_meta,
        "--column": options.column,
        "--format": options.format,
        "--scheme": options.scheme,
    }
    for flag, value in flags.items():
        if options.raw and value:
            raise UsageError(
                f"--raw adds each line as it is, so {flag} can't apply.",
                "Leave out one of the two.",
            )
    if options.files.count(STDIN) > 1:
        raise UsageError("Standard input can be read only once.", "Give `--file -` once.")


class _Reading:
    def __init__(self, options: SeedInput, spool: Spool, listener: Listener) -> None:
        self._options, self._spool, self._listener = options, spool, listener
        self._encoder = SeedEncoder(options)
        self._problems: list[str] = []
        self._needs_scheme = False

    def read_url(self, url: str) -> None:
        self._spool.add(self._seeds_in(Entry("--url", url), ""))
        self._spool.end_part(url.strip())

    def read_file(self, file: str) -> None:
        name = "standard input" if file == STDIN else redact(file)
        try:
            with open_source(file, self._options.encoding) as source:
                for found in read_source(source, self._options):
                    if self._spool.add(self._seeds_in(found, name)):
                        done, total = source.stored.tell() // 1000, source.size // 1000
                        self._listener.progress(f"Reading {name} (kB)", done, total)
        except UnreadableError as error:
            raise UsageError(redact(f"{name} {error.cause}"), error.next_step) from None
        self._spool.end_part()

    def finish(self) -> None:
        spool, options = self._spool, self._options
        spool.end_input()
        if spool.invalid:
            more = spool.invalid - len(self._problems)
            listed = "\n  ".join(["", *self._problems, *[f"and {more:,} more."] * bool(more)])
            entries = f"{spool.invalid:,} bad {'entry' if spool.invalid == 1 else 'entries'}"
            hint = f"{SCHEME_HINT} " if self._needs_scheme and not options.scheme else ""
            if not options.skip_invalid:
                raise UsageError(
                    f"Nothing was added, as the input has {entries}:{listed}",
                    f"{hint}Correct the input, or add the rest with --skip-invalid.",
                )
            self._listener.warn(f"Skipping {entries}:{listed}\n{hint}".strip())
        if self._encoder.left_out:
            self._listener.warn(
                f"Left out the JSON key(s) {', '.join(self._encoder.left_out)}, which would "
                "replace the URL's query. To keep them in meta, give --meta-column NAME or "
                "--columns-to-meta."
            )
        if not spool.count and (options.urls or options.files):
            raise UsageError("The input has no start URLs.", "Check that you gave the right file.")

    def _seeds_in(self, found: Found, name: str) -> list[str]:
        if isinstance(found, Entry):
            try:
                return [self._encoder.seed_of(found)]
            except BadSeedError as error:
                self._note_problem(name, found.place, found.value, str(error))
        elif isinstance(found, OrdinaryUrls):
            return self._encoder.seeds_of(found.urls)
        elif isinstance(found, Problem):
            self._note_problem(name, *found)
        elif isinstance(found, Note):
            self._listener.tell(f"In {name}, {found.text}")
        return []

    def _note_problem(self, name: str, place: str, value: object, reason: str) -> None:
        self._spool.invalid += 1
        if len(self._problems) < _LISTED_PROBLEMS:
            text = redact(value if isinstance(value, str) else json.dumps(value, default=float))
            self._needs_scheme |= any(map(is_bare_address, _BETWEEN_CELLS.split(text)))
            shown = text[:_SHOWN_CHARACTERS] + "..." * (len(text) > _SHOWN_CHARACTERS)
            where = f"{name}, {place}" if name else place
            self._problems.append(f"{where}: {f'{shown!r}: ' if shown else ''}{reason}.")


class BadSeedError(Exception):
    """Its message says why, and is shown after the entry."""


class SeedEncoder:
    def __init__(self, options: SeedInput) -> None:
        self._options = options
        self._meta_names = {key_of(name): name for name in options.meta_columns}
        self.left_out: dict[str, None] = {}

    def seed_of(self, entry: Entry) -> str:
        value = entry.value
        if self._options.raw:
            if not value.strip() or "\n" in value:
                raise BadSeedError("a raw seed is one line of text")
            seed = str(value)
        elif isinstance(value, str):
            seed = self._join(self._checked(value), {}, entry.meta or {})
        elif isinstance(value, dict):
            seed = self._from_object(dict(value))
        else:
            raise BadSeedError('it is neither a URL nor an object with a "url"')
        if not seed.isascii() and has_undecoded_bytes(seed):
            raise BadSeedError(NOT_TEXT)
        return seed

    def seeds_of(self, ordinary_urls: list[str]) -> list[str]:
        if not self._options.meta:
            return ordinary_urls
        return [self._join(url, {}, {}) for url in ordinary_urls]

    def _from_object(self, fields: dict[str, Any]) -> str:
        url = self._checked(fields.pop(self._url_key(fields)))
        method, meta = fields.pop("method", None) or "GET", fields.pop("meta", None) or {}
        if not isinstance(method, str) or method.upper() not in _METHODS:
            raise BadSeedError('its "method" is not an HTTP method')
        if not isinstance(meta, dict):
            raise BadSeedError('its "meta" is not an object')
        for key in list(fields):
            if self._options.columns_to_meta or key_of(key) in self._meta_names:
                meta[self._meta_names.get(key_of(key), key)] = fields.pop(key)

        request: dict[str, Any] = {} if method.upper() == "GET" else {"method": method.upper()}
        if method.upper() == "POST":
            request |= {key: _form_value(key, fields[key]) for key in fields if key != "url"}
        elif len(self.left_out) < _MAX_NAMED_KEYS:
            # Scrapy-Redis would make these form data, which replaces the query of all but a POST.
            self.left_out |= dict.fromkeys(list(fields)[:_MAX_NAMED_KEYS])
        return self._join(url, request, meta)

    def _url_key(self, fields: dict[str, Any]) -> str:
        column = self._options.column
        if (wanted := column or "url") in fields:
            return wanted
        keys = [key for key in fields if key_of(key) == key_of(wanted)]
        if not keys and not column:
            keys = [key for key in fields if is_url_name(key, self._options)]
        if len(keys) != 1:
            raise BadSeedError(f'it has no "{wanted}" (--column names another key)')
        return keys[0]

    def _join(self, url: str, request: dict[str, Any], meta: dict[str, Any]) -> str:
        if meta or self._options.meta:
            request["meta"] = dict(sorted({**self._options.meta, **meta}.items()))
        return _to_json({"url": url} | request) if request else url

    def _checked(self, value: Any) -> str:
        if not isinstance(value, str):
            raise BadSeedError("its URL is not a string (a list of URLs must be the whole file)")
        url = with_scheme(trimmed(value), self._options.scheme)
        if problem := url_problem(url):
            raise BadSeedError(NOT_TEXT if has_undecoded_bytes(url) else problem)
        return url


def _form_value(key: str, value: Any) -> str | list[str]:
    """Scrapy raises on a form value that is not text."""
    parts = value if isinstance(value, list) else [value]
    if not all(isinstance(part, str | int | float | Decimal) for part in parts):
        raise BadSeedError(f'its form field "{key}" is neither text nor a number')
    texts = [part if isinstance(part, str) else _to_json(part) for part in parts]
    return texts if isinstance(value, list) else texts[0]
