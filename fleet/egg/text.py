"""Reading text files as people's editors save them."""

from json import detect_encoding
from pathlib import Path

from fleet.errors import UsageError


def read_bytes(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise unreadable(file, error) from None


def read_text(file: Path) -> str:
    """The text, with or without a byte order mark. Bytes that aren't UTF-8 are replaced."""
    data = read_bytes(file)
    text = data.decode(detect_encoding(data), errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def unreadable(path: Path, error: OSError) -> UsageError:
    return UsageError(
        f"Can't read {path}: {error.strerror}.", "Check that it exists and that you may read it."
    )
