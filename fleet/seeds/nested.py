"""A JSON array, or objects that span lines, read as a stream."""

from collections.abc import Iterator
from typing import IO

import ijson  # type: ignore[import-untyped]

from fleet.seeds.model import Entry, UnreadableError

_PIECE_CHARACTERS = 1 << 16


def read_json(text: IO[str], *, is_array: bool) -> Iterator[Entry]:
    values = ijson.sendable_list()
    parser = ijson.items_coro(values, "item" if is_array else "", multiple_values=not is_array)
    line, count, line_ended = 0, 0, True
    try:
        # Fed by the line, as the parser itself does not say where it is.
        while piece := text.readline(_PIECE_CHARACTERS):
            line += line_ended
            line_ended = piece.endswith("\n")
            parser.send(piece.encode())
            for value in values:
                count += 1
                yield Entry(f"line {line}, entry {count}", value)
            values.clear()
        parser.close()
    except UnicodeError:
        raise UnreadableError(
            f"can't be read at line {line}: it is not in the expected encoding.",
            "Name the file's own, as in --encoding cp1252.",
        ) from None
    except ijson.JSONError as error:
        said = str(error).partition("\n")[0].strip(" .")
        raise UnreadableError(
            f"is not valid JSON at line {line}: {said}.", "Correct it, or name another --format."
        ) from None
