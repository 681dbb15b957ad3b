"""An XML sitemap, read as a stream."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import IO, Any
from xml.sax import ContentHandler, SAXParseException

from defusedxml import DefusedXmlException
from defusedxml.sax import make_parser

from fleet.seeds.model import Entry, Found, Problem, SeedInput, UnreadableError, key_of
from fleet.seeds.source import NOT_TEXT
from fleet.seeds.urls import trimmed

_PIECE_CHARACTERS = 1 << 16
_MAX_DEPTH = 100
_LISTED_PARTS = 20
_INDEX = "sitemapindex"
# Scrapy reads past what sites get wrong: a late declaration, a bare & and stray characters.
_DECLARATION = re.compile(r"<\?xml\s[^>]*>")
_BARE_AMPERSAND = re.compile(r"&(?!(amp|lt|gt|quot|apos|#[0-9]{1,7}|#x[0-9a-fA-F]{1,6});)")
_LONGEST_REFERENCE = len("&#x10FFFF;")
_NOT_XML = re.compile("[\0-\b\v\f\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
# Characters that Unicode sets aside for such use. Unlike an entity, they also work in CDATA.
_AMPERSAND, _UNREADABLE = "\ufdd0", "\ufdd1"


@dataclass(frozen=True)
class _Record:
    """A <url> or a <sitemap>, with the text of each element directly in it."""

    place: str
    name: str
    fields: list[tuple[str, str]]

    @property
    def locations(self) -> list[str]:
        return [text for name, text in self.fields if name == "loc"]


def read_sitemap(text: IO[str], options: SeedInput) -> Iterator[Found]:
    sitemap = _Sitemap()
    records = sitemap.read(text)
    for record in records:
        if sitemap.root == _INDEX:
            raise _index_error(record, records)
        meta = _meta(record, options)
        if record.name != "url" or len(record.locations) != 1:
            yield Problem(record.place, "", "it is not a <url> with one <loc>")
        elif any(_UNREADABLE in field for field in (*record.locations, *meta.values())):
            yield Problem(record.place, "", f"it has a control character, or {NOT_TEXT}")
        else:
            yield Entry(record.place, record.locations[0], meta)


def _mended(text: IO[str]) -> Iterator[str]:
    """In pieces, with every line where it was."""
    piece = text.read(_PIECE_CHARACTERS)
    piece = _DECLARATION.sub(lambda found: "\n" * found[0].count("\n"), piece, count=1)
    while piece:
        following = text.read(_PIECE_CHARACTERS)
        if following and (cut := piece.rfind("&", -_LONGEST_REFERENCE)) >= 0:
            piece, following = piece[:cut], piece[cut:] + following
        yield _NOT_XML.sub(_UNREADABLE, _BARE_AMPERSAND.sub(_AMPERSAND, piece))
        piece = following


def _meta(record: _Record, options: SeedInput) -> dict[str, str]:
    fields = {name: text for name, text in record.fields if text and name != "loc"}
    chosen = {name: fields[key_of(name)] for name in options.meta_columns if key_of(name) in fields}
    return fields | chosen if options.columns_to_meta else chosen


def _index_error(first: _Record, others: Iterator[_Record]) -> UnreadableError:
    parts, count = first.locations[:1], 1
    for record in others:
        count += 1
        parts += record.locations[:1] if count <= _LISTED_PARTS else []
    more = [f"and {count - _LISTED_PARTS:,} more."] * (count > _LISTED_PARTS)
    listed = "\n  ".join(["", *parts, *more])
    return UnreadableError(
        f"is a sitemap index, which lists other sitemaps and no pages:{listed}",
        "Download those, and give each with --file.",
    )


class _Sitemap(ContentHandler):
    def __init__(self) -> None:
        super().__init__()
        self.root = self._prefix = ""
        self._parser = make_parser()
        self._parser.setContentHandler(self)
        self._depth = self._count = 0
        self._text: list[str] = []
        self._open = _Record("", "", [])
        self._closed: list[_Record] = []

    def read(self, text: IO[str]) -> Iterator[_Record]:
        pieces, piece = _mended(text), ""
        try:
            for piece in pieces:
                self._parser.feed(piece)
                yield from self._take_closed()
            self._parser.close()
        except SAXParseException as error:
            # Caches and counters add text below. Another sitemap there must not be lost.
            below = chain(piece.split(f"</{self._prefix}{self.root}>", 1)[-1:], pieces)
            if self._depth or not self.root or any("loc>" in each for each in below):
                raise UnreadableError(
                    f"is not valid XML at line {self._line}: {error.getMessage()}.",
                    "Correct it, or fetch it again.",
                ) from None
        except DefusedXmlException:
            raise UnreadableError(
                "declares XML entities or an outside DTD, which fleet does not read.",
                "A sitemap needs neither, so check that you gave the right file.",
            ) from None
        yield from self._take_closed()

    def startElement(self, name: str, attrs: Any) -> None:
        self._depth += 1
        if self._depth == 1:
            self.root = name.rpartition(":")[2]
            self._prefix = name.removesuffix(self.root)
            if self.root not in ("urlset", _INDEX):
                raise UnreadableError(
                    f"is not a sitemap: it begins with <{name[:40]}>, and not <urlset>.",
                    "Check that you gave the right file.",
                )
        elif self._depth == 2:
            self._count += 1
            place = f"line {self._line}, entry {self._count}"
            self._open = _Record(place, name.removeprefix(self._prefix), [])
        elif self._depth == 3:
            self._text = []
        elif self._depth > _MAX_DEPTH:
            raise UnreadableError(
                f"is nested more than {_MAX_DEPTH} deep.", "Check that you gave the right file."
            )

    def characters(self, content: str) -> None:
        if self._depth == 3:
            self._text.append(content.replace(_AMPERSAND, "&"))

    def endElement(self, name: str) -> None:
        if self._depth == 3:
            field = name.removeprefix(self._prefix), trimmed("".join(self._text))
            self._open.fields.append(field)
        elif self._depth == 2:
            self._closed.append(self._open)
        self._depth -= 1

    @property
    def _line(self) -> int:
        return int(self._parser.getLineNumber())

    def _take_closed(self) -> list[_Record]:
        closed, self._closed = self._closed, []
        return closed
