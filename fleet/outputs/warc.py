"""Kept pages as WARC 1.1, with each record compressed by itself, as readers expect."""

import gzip
import hashlib
import re
import uuid
from base64 import b32encode
from collections.abc import Iterator
from datetime import UTC, datetime
from http.client import responses
from urllib.parse import quote

from fleet.storage.pages import Entry, Page, Reply, listed_url

# They describe the body as it travelled, and not as it is kept.
_OF_TRANSFER = ("content-length", "transfer-encoding")
_UNSAFE_IN_URL = re.compile(r"[^!-~]+")
_LINE_BREAK = re.compile(r"[\r\n]+")


def warcinfo(description: str, time: float) -> bytes:
    fields = {"software": "fleet", "format": "WARC File Format 1.1", "description": description}
    headers = {"Content-Type": "application/warc-fields"}
    return _record("warcinfo", _new_id(), time, headers, _lines(fields))


def records(entry: Entry, page: Page) -> Iterator[bytes]:
    """What the site sent, and then what the middlewares made of it, if that was something else.

    There is no request record, as a request's headers and body are not kept.
    """
    if (reply := page.reply or page.final) is None:
        return
    url = _UNSAFE_IN_URL.sub(lambda m: quote(m[0], errors="replace"), listed_url(reply.url, None))
    about = {"WARC-Target-URI": url, "Fleet-Fingerprint": entry.fingerprint}
    about["Fleet-Method"] = entry.method
    if reply.ip_address:
        about["WARC-IP-Address"] = reply.ip_address
    first = _new_id()
    if url.lower().startswith(("http:", "https:")):
        http = {"Content-Type": "application/http; msgtype=response"}
        yield _record("response", first, entry.time, about | http, reply.body, _http_head(reply))
    else:
        yield _record("resource", first, entry.time, about | _content_type(reply), reply.body)
    if page.reply and page.final:
        headers = {"WARC-Target-URI": url, "WARC-Refers-To": first} | _content_type(page.final)
        yield _record("conversion", _new_id(), entry.time, headers, page.final.body)


def compressed(record: bytes) -> bytes:
    return gzip.compress(record, 6, mtime=0)


def _record(
    kind: str,
    record_id: str,
    time: float,
    headers: dict[str, str],
    payload: bytes,
    head: bytes = b"",
) -> bytes:
    fields = {
        "WARC-Type": kind,
        "WARC-Record-ID": record_id,
        "WARC-Date": datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        **headers,
        "WARC-Block-Digest": _digest(head + payload),
        **({"WARC-Payload-Digest": _digest(payload)} if kind != "warcinfo" else {}),
        "Content-Length": str(len(head) + len(payload)),
    }
    return b"".join((b"WARC/1.1\r\n", _lines(fields), b"\r\n", head, payload, b"\r\n\r\n"))


def _http_head(reply: Reply) -> bytes:
    lines = [f"HTTP/1.1 {reply.status} {responses.get(reply.status, 'Unknown')}"]
    for name, values in reply.headers:
        if name.lower() not in _OF_TRANSFER:  # A browser puts repeated ones on lines of one value.
            lines += (f"{_LINE_BREAK.sub('', name)}: {each}" for each in _LINE_BREAK.split(values))
    lines += (f"Content-Length: {len(reply.body)}", "", "")
    return "\r\n".join(lines).encode(errors="surrogateescape")


def _content_type(reply: Reply) -> dict[str, str]:
    return {"Content-Type": reply.header("Content-Type") or "application/octet-stream"}


def _lines(fields: dict[str, str]) -> bytes:
    lines = (f"{name}: {_LINE_BREAK.sub(' ', value)}\r\n" for name, value in fields.items())
    return "".join(lines).encode(errors="replace")


def _digest(data: bytes) -> str:
    return "sha1:" + b32encode(hashlib.sha1(data, usedforsecurity=False).digest()).decode()


def _new_id() -> str:
    return f"<{uuid.uuid4().urn}>"
