"""The encoding that a file declares with its first bytes, as Windows programs save them."""

import codecs

_ENCODINGS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF32_LE: "utf-32",  # Before UTF-16's, which it starts with.
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def encoding_of(start: bytes, unmarked: str = "utf-8") -> str:
    """A codec that also drops the mark."""
    return next((name for mark, name in _ENCODINGS.items() if start.startswith(mark)), unmarked)
