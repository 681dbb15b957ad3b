"""Reading a small text file that a person has saved."""

from json import detect_encoding
from pathlib import Path

from fleet.errors import UsageError

MAX_BYTES = 5_000_000


def read_text(file: Path, noun: str, if_unreadable: str, errors: str = "strict") -> str:
    try:
        with file.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {noun} {file}: {error.strerror}.", if_unreadable) from None
    if len(data) > MAX_BYTES:
        raise UsageError(f"{file} is larger than 5 MB.", f"Check that it is {noun}.")
    try:
        return data.decode(detect_encoding(data), errors)
    except UnicodeDecodeError:
        raise UsageError(f"{file.name} is not UTF-8 text.", "Save it as UTF-8.") from None
