"""Turning an entry of a file into a seed: one line with a URL, or with Scrapy-Redis's JSON."""

import json
from decimal import Decimal
from typing import Any

from fleet.seeds.columns import is_url_name
from fleet.seeds.model import Entry, SeedInput, key_of
from fleet.seeds.source import NOT_TEXT, has_undecoded_bytes
from fleet.seeds.urls import trimmed, url_problem, with_scheme

_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
_MAX_NAMED_KEYS = 10
_to_json = json.JSONEncoder(ensure_ascii=False, default=float).encode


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
