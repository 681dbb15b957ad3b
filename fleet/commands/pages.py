"""`pages`: listing a run's kept pages, showing one, and writing them all as WARC."""

from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Self

from w3lib.encoding import html_body_declared_encoding, http_content_type_encoding
from w3lib.url import safe_url_string

from fleet.context import Context
from fleet.crawls.view import find_crawl
from fleet.errors import FleetError, UsageError
from fleet.outputs import warc
from fleet.outputs.disk import beside, has_content, locked, move, require_regular
from fleet.results import Result
from fleet.runs.lookup import find_run, required
from fleet.runs.pages import pages_of
from fleet.runs.report import label
from fleet.storage.pages import Entry, KeptPages, Reply, listed_url, run_of
from fleet.store.project.runs import Run

_BASE64 = "base64"
_KEEP_ALL = "Without keep_pages or --keep-pages, a run keeps only a few pages that went wrong."


@dataclass(frozen=True)
class PageRow:
    """`status` is None if the download failed. `why` it was kept is None if only for keep_pages."""

    id: str
    url: str
    method: str
    status: int | None
    size: int
    time: float
    why: str | None

    @classmethod
    def of(cls, fleet: Context, entry: Entry) -> Self:
        redact, time = fleet.inventory.redact, round(entry.time, 3)
        url, why = redact(entry.url), entry.why and redact(entry.why)
        return cls(entry.id, url, entry.method, entry.status, entry.size, time, why)


@dataclass(frozen=True)
class Pages(Result):
    """With an `output`, that has `written` of the pages, and none are listed."""

    spider: str
    run: str
    kept: int
    not_kept: int
    pages: list[PageRow]
    output: str | None = None
    written: int | None = None


@dataclass(frozen=True)
class KeptPage(PageRow, Result):
    """`body` is text in the site's `encoding`, or else Base64. `content` is its bytes."""

    spider: str
    run: str
    headers: dict[str, list[str]]
    callback: str | None
    encoding: str
    body: str

    @property
    def content(self) -> bytes:
        return b64decode(self.body) if self.encoding == _BASE64 else self.body.encode(self.encoding)

    @property
    def text(self) -> str:
        return self.content.decode(errors="replace") if self.encoding == _BASE64 else self.body


@dataclass(frozen=True)
class PageQuery:
    spider: str | None
    run: str | None
    url: str | None
    id: str | None
    output: Path | None
    overwrite: bool
    limit: int | None


def query_pages(fleet: Context, query: PageQuery) -> Pages | KeptPage:
    spider, run = query.spider, query.run
    if sum(each is not None for each in (query.url, query.id, query.output)) > 1:
        raise UsageError("Give only one of --url, --id and -o.", "To save one page, use > FILE.")
    if query.url is not None:
        return page_at(fleet, spider, run, query.url)
    if query.id is not None:
        return page_with_id(fleet, spider, query.id)
    if query.output is not None:
        return export_pages(fleet, spider, run, query.output, overwrite=query.overwrite)
    return list_pages(fleet, spider, run, query.limit)


def list_pages(fleet: Context, spider: str | None, run: str | None, limit: int | None) -> Pages:
    chosen = chosen_run(fleet, spider, run)
    pages = pages_of(fleet, chosen)
    rows = [PageRow.of(fleet, entry) for entry in islice(_samples_first(pages), limit)]
    return Pages(chosen.spider, chosen.id, *pages.count(), rows)


def _samples_first(pages: KeptPages) -> Iterator[Entry]:
    yield from sorted(pages.entries(only_samples=True), key=lambda entry: entry.why or "")
    yield from (entry for entry in pages.entries() if entry.why is None)


def chosen_run(fleet: Context, spider: str | None, typed: str | None) -> Run:
    """Without --run, the spider's latest that has pages. The listener is told which."""
    if typed is not None:
        return find_run(fleet, spider, typed)
    name = required(spider)
    if not (runs := fleet.store.runs.latest(name)):
        raise UsageError(
            f"{find_crawl(fleet, name).name} has no runs yet.",
            f"Begin one with `fleet run {name} --keep-pages`.",
        )
    run = next((run for run in runs if any(pages_of(fleet, run).count())), runs[0])
    later = f" Its {runs.index(run):,} later run(s) kept no page." * (run is not runs[0])
    fleet.listener.tell(f"This is run {run.id} of {fleet.inventory.redact(label(run))}.{later}")
    return run


def page_at(fleet: Context, spider: str | None, run: str | None, url: str) -> KeptPage:
    chosen, redact = chosen_run(fleet, spider, run), fleet.inventory.redact
    pages, url = pages_of(fleet, chosen), url.strip()
    if not (found := pages.at(*spellings(fleet, url))):
        why = "" if pages.has_more_than_samples else f" {_KEEP_ALL}"
        raise FleetError(
            f"Run {chosen.id} has kept no page of {redact(listed_url(url))}.",
            f"`fleet pages --run {chosen.id}` lists those that it has.{why}",
        )
    if len(found) > 1:
        fleet.listener.tell(
            f"{len(found):,} pages of this URL are kept, and this is {found[-1].id}. "
            "--id shows any that `fleet pages` lists."
        )
    return _read(fleet, chosen, pages, found[-1])


def spellings(fleet: Context, url: str) -> list[str]:
    """As it was typed, and as Scrapy would request it. An index has secrets masked."""
    urls = [url]
    with suppress(ValueError):
        urls.append(safe_url_string(url))
    return [*urls, *map(fleet.inventory.redact, urls)]


def page_with_id(fleet: Context, spider: str | None, page_id: str) -> KeptPage:
    run = find_run(fleet, spider, run_of(page_id := page_id.strip().lower()))
    pages = pages_of(fleet, run)
    if (entry := pages.entry(page_id)) is None:
        raise FleetError(
            f"Run {run.id} has no page {page_id}.",
            f"Storage may have made room. `fleet pages --run {run.id}` lists what is kept.",
        )
    return _read(fleet, run, pages, entry)


def _read(fleet: Context, run: Run, pages: KeptPages, entry: Entry) -> KeptPage:
    redact = fleet.inventory.redact
    if (page := pages.read(entry)) is None:
        raise FleetError(f"Storage has just evicted {entry.id}, to make room for newer pages.")
    if (reply := page.as_got) is None:
        path, message = page.error or ("", "")
        error = redact(f"{path.rpartition('.')[2]}: {message}")
        raise FleetError(f"{redact(entry.url)} gave no response. {error}")
    headers: dict[str, list[str]] = {}
    for name, value in reply.headers:
        headers.setdefault(name.title(), []).append(redact(value))
    row = vars(PageRow.of(fleet, entry))
    encoding, body = _as_text(reply)
    return KeptPage(
        **row,
        spider=run.spider,
        run=run.id,
        headers=headers,
        callback=page.callback,
        encoding=encoding,
        body=body,
    )


def _as_text(reply: Reply) -> tuple[str, str]:
    """The encoding, and a text that gives the very same bytes in it."""
    declared = (
        reply.encoding,
        http_content_type_encoding(reply.header("Content-Type")),
        html_body_declared_encoding(reply.body),
    )
    for encoding in filter(None, (*declared, "utf-8")):
        with suppress(UnicodeError, LookupError):
            if (text := reply.body.decode(encoding)).encode(encoding) == reply.body:
                return encoding, text
    return _BASE64, b64encode(reply.body).decode()


def export_pages(
    fleet: Context, spider: str | None, run: str | None, path: Path, *, overwrite: bool
) -> Pages:
    """The file appears whole, or not at all."""
    path = path.expanduser()
    if not path.name.lower().endswith((".warc", ".warc.gz")):
        raise UsageError(f"{path} is not named as a WARC file.", "End it with .warc.gz or .warc.")
    chosen = chosen_run(fleet, spider, run)
    pages = pages_of(fleet, chosen)
    kept, not_kept = pages.count()
    if not kept:
        raise FleetError(f"Run {chosen.id} has no kept pages, so nothing was written.", _KEEP_ALL)
    try:
        require_regular(path)
        if has_content(path) and not overwrite:
            raise UsageError(f"{path} exists.", "Choose another name, or add --overwrite.")
        path.parent.mkdir(parents=True, exist_ok=True)
        written, evicted = _write(fleet, chosen, pages, path, kept)
    except OSError as error:
        raise FleetError(
            f"Cannot write {path}: {error.strerror or error}.",
            "Check the file, its folder and the free space, then try again.",
        ) from None
    return Pages(
        chosen.spider, chosen.id, kept - evicted, not_kept + evicted, [], str(path), written
    )


def _write(fleet: Context, run: Run, pages: KeptPages, path: Path, kept: int) -> tuple[int, int]:
    """How many pages had a response to write, and how many were evicted meanwhile."""
    new, read, written = beside(path, "new"), 0, 0

    def packed(records: Iterable[bytes]) -> Iterable[bytes]:
        return map(warc.compressed, records) if path.suffix.lower() == ".gz" else records

    with locked(path):
        try:
            with new.open("wb") as file:
                about = f"Run {run.id} of {run.spider}"
                file.writelines(packed([warc.warcinfo(about, fleet.store.now())]))
                for entry in pages.entries():
                    if page := pages.read(entry):
                        read, written = read + 1, written + (page.as_got is not None)
                        file.writelines(packed(warc.records(entry, page)))
                    if read % 100 == 0:
                        fleet.listener.progress("Writing pages", read, kept)
            move(new, path)
        finally:
            new.unlink(missing_ok=True)
    return written, kept - read
