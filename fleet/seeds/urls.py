"""Which start URLs are valid."""

import re
from urllib.parse import urlsplit

# A subset of the valid URLs that one regular expression can recognise.
ORDINARY_URL = r"https?://[A-Za-z0-9._-]++(?::[1-5]?[0-9]{1,4})?(?:[/?#][!-~]*+)?"
is_ordinary_url = re.compile(ORDINARY_URL).fullmatch
_UNFIT_CHARACTERS = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
_HOST_NAME = re.compile(r"[\w.:%-]+|[^\x00-\x2c/;|]*[^\x00-\x7f][^\x00-\x2c/;|]*")
_SCHEME = re.compile(r"(https?|ftp)://", re.IGNORECASE)
_LABEL = r"(?:[\w-]|[^\x00-\xbf\u2000-\u206f\u3000-\u303f\ud800-\udfff\uff00-\uffef])++"
# A domain's last label starts with a letter, which tells it from a number such as 3.14.
_BARE_ADDRESS = re.compile(
    rf"(?:(?:{_LABEL}\.(?=\w))++(?=[^\W\d_][^.:/?#]){_LABEL}\.?|\d{{1,3}}(?:\.\d{{1,3}}){{3}}|localhost)"
    r"(?::\d+)?(?:[/?#]\S*)?"
)
# Copying from a page, or joining files, leaves invisible marks at the ends.
_PADDING = " \t\n\r\f\v\x1a\xa0\u2009\u200b\u200e\u200f\u202f\u2060\u3000\ufeff"


def trimmed(text: str) -> str:
    return text.strip(_PADDING)


def has_scheme(text: str) -> bool:
    """Whether this is meant as a URL, valid or not."""
    return _SCHEME.match(text) is not None


def is_bare_address(text: str) -> bool:
    """Whether this is a URL but for its scheme, such as example.com or example.com/shop."""
    return _BARE_ADDRESS.fullmatch(text) is not None


def with_scheme(text: str, scheme: str | None) -> str:
    return f"{scheme}://{text}" if scheme and is_bare_address(text) else text


def url_problem(url: str) -> str | None:
    """Why a spider could not fetch this. Scrapy-Redis drops a whole batch at one bad seed."""
    if is_ordinary_url(url):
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
