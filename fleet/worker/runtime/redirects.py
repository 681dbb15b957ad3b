"""Telling where a request was redirected to, in a form that can be counted and shown."""

import re
from urllib.parse import unquote, urlsplit

from scrapy import Request

_SIGN_IN_PATH = re.compile(r"/(log|sign)[-_]?(in|on)(\.\w+)?/?$", re.IGNORECASE)
# A session id or a token in a path: long, and with both letters and digits.
_TOKEN = re.compile(r"(?=[\w=]*\d)(?=[\w=]*[a-z])[\w=]{20,}", re.IGNORECASE)


def destination(request: Request) -> str | None:
    """Its URL without the parts that vary or may be secret.

    None unless it was redirected to another page. A change of scheme, host or last slash is none.
    """
    if not (earlier := request.meta.get("redirect_urls")):
        return None
    first, last = urlsplit(earlier[0]), urlsplit(request.url)
    if (first.path.rstrip("/"), first.query) == (last.path.rstrip("/"), last.query):
        return None
    path = _TOKEN.sub("***", last.path.partition(";")[0])
    return f"{last.scheme}://{last.netloc.rpartition('@')[2]}{path}"


def was_sent_to_sign_in(request: Request) -> bool:
    """Going by the page's name, or by a query that leads back, such as `?next=/wanted`."""
    if not (earlier := request.meta.get("redirect_urls")):
        return False
    wanted, last = unquote(urlsplit(earlier[0]).path), urlsplit(request.url)
    leads_back = wanted.strip("/") != "" and wanted in unquote(unquote(last.query))
    return leads_back or _SIGN_IN_PATH.search(last.path.partition(";")[0]) is not None
