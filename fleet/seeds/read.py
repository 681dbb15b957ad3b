"""Reading every input to its end, so that nothing is written unless all of it is good."""

import json
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Protocol

from fleet.errors import UsageError
from fleet.redaction import redact
from fleet.seeds.encode import BadSeedError, SeedEncoder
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
)
from fleet.seeds.sniff import read_source
from fleet.seeds.source import open_source
from fleet.seeds.spool import Spool
from fleet.seeds.urls import is_bare_address

_LISTED_PROBLEMS = 20
_SHOWN_CHARACTERS = 80
_BETWEEN_CELLS = re.compile(r'[\s,;|"]+')


class Listener(Protocol):
    def tell(self, message: str) -> None: ...

    def warn(self, message: str) -> None: ...

    def progress(self, activity: str, done: int | None, total: int | None) -> None: ...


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
