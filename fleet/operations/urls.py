"""Start URLs: which are valid, and the form that a spider reads them in."""

import json
import re
from urllib.parse import urlsplit

from fleet.errors import UsageError
from fleet.redaction import redact

_UNFIT_CHARACTERS = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
_HOST_NAME = re.compile(r"[\w.:%-]+|[^\x00-\x2c/]*[^\x00-\x7f][^\x00-\x2c/]*")


def url_problem(url: str) -> str | None:
    """Why a spider could not fetch this. One bad seed can cost a whole batch."""
    if _UNFIT_CHARACTERS.search(url):
        return "it has a control character"
    if re.search(r"\shttps?://", url, re.IGNORECASE):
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


def checked_urls(urls: tuple[str, ...]) -> list[str]:
    """The URLs in order, without repeats."""
    for url in urls:
        if problem := url_problem(url.strip()):
            raise UsageError(
                f"{redact(url)!r} is not a start URL: {problem}.",
                "Give a whole URL, such as https://example.com/.",
            )
    return list(dict.fromkeys(url.strip() for url in urls))


def encode_seed(url: str, seed_format: str | None, encoding: str) -> bytes:
    # Nothing else goes beside "url": Scrapy-Redis would make it form data, in place of the query.
    return (json.dumps({"url": url}) if seed_format == "json" else url).encode(encoding)
