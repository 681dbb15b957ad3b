"""Which start URLs are valid."""

import re
from urllib.parse import urlsplit

# A subset of the valid URLs that one regular expression can recognise.
ORDINARY_URL = r"https?://[A-Za-z0-9._-]++(?::[1-5]?[0-9]{1,4})?(?:[/?#][!-~]*+)?"
_is_ordinary = re.compile(ORDINARY_URL).fullmatch
_UNFIT_CHARACTERS = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
_HOST_NAME = re.compile(r"[\w.:%-]+|[^\x00-\x2c/;|]*[^\x00-\x7f][^\x00-\x2c/;|]*")
_SCHEME = re.compile(r"(https?|ftp)://", re.IGNORECASE)
# Copying from a page, or joining files, leaves invisible marks at the ends.
_PADDING = " \t\n\r\f\v\x1a\xa0\u2009\u200b\u200e\u200f\u202f\u2060\u3000\ufeff"


def trimmed(text: str) -> str:
    return text.strip(_PADDING)


def has_scheme(text: str) -> bool:
    """Whether this is meant as a URL, valid or not."""
    return _SCHEME.match(text) is not None


def url_problem(url: str) -> str | None:
    """Why a spider could not fetch this. Scrapy-Redis drops a whole batch at one bad seed."""
    if _is_ordinary(url):
        return None
    if _UNFIT_CHARACTERS.search(url):
        return "it has a control character"
    if has_scheme(url) and re.search(r"\shttps?://", url, re.IGNORECASE):
        return "it is more than one URL"
    try:
        parts = urlsplit(url)
        host, _ = parts.hostname, parts.port
    except ValueError:
        return "its host or port is malformed"
    if parts.scheme not in ("http", "https", "ftp"):
        return "it does not start with http:// or https://"
    if not host or not _HOST_NAME.fullmatch(host):
        return "it has no valid host name"
    return None
