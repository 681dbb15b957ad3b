"""An XML sitemap, read as a stream."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any
from xml.sax import ContentHandler, SAXParseException

from defusedxml import DefusedXmlException
from defusedxml.sax import make_parser

from fleet.seeds.model import Entry, Found, Problem, SeedInput, UnreadableError, key_of
from fleet.seeds.urls import trimmed

_PIECE_CHARACTERS = 1 << 16
_MAX_DEPTH = 100
_LISTED_PARTS = 20
_INDEX = "sitemapindex"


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
        if record.name == "url" and len(record.locations) == 1:
            yield Entry(record.place, record.locations[0], _meta(record, options))
        else:
            yield Problem(record.place, "", "it is not a <url> with one <loc>")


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
        self._depth = self._blank_lines = self._count = 0
        self._text: list[str] = []
        self._open = _Record("", "", [])
        self._closed: list[_Record] = []

    def read(self, text: IO[str]) -> Iterator[_Record]:
        # Sites often print blank lines before the declaration, which XML does not allow.
        first = text.read(_PIECE_CHARACTERS)
        piece = first.lstrip()
        self._blank_lines = first.count("\n") - piece.count("\n")
        try:
            while piece:
                self._parser.feed(piece)
                yield from self._take_closed()
                piece = text.read(_PIECE_CHARACTERS)
            self._parser.close()
            yield from self._take_closed()
        except SAXParseException as error:
            raise UnreadableError(
                f"is not valid XML at line {self._line}: {error.getMessage()}.",
                "Correct it, or fetch it again. An & in a URL must be written &amp;.",
            ) from None
        except DefusedXmlException:
            raise UnreadableError(
                "declares XML entities or an outside DTD, which fleet does not read.",
                "A sitemap needs neither, so check that you gave the right file.",
            ) from None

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
            self._text.append(content)

    def endElement(self, name: str) -> None:
        if self._depth == 3:
            field = name.removeprefix(self._prefix), trimmed("".join(self._text))
            self._open.fields.append(field)
        elif self._depth == 2:
            self._closed.append(self._open)
        self._depth -= 1

    @property
    def _line(self) -> int:
        return int(self._parser.getLineNumber()) + self._blank_lines

    def _take_closed(self) -> list[_Record]:
        closed, self._closed = self._closed, []
        return closed
