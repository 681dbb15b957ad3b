"""Turning the entries of a spider's start key into requests."""

import json
import logging
from typing import Any
from urllib.parse import urlsplit

from scrapy import FormRequest, Request

from sample.sites import site_of

logger = logging.getLogger(__name__)


def seed_request(data: bytes | str) -> Request | None:
    """The request for a plain URL, or for Scrapy-Redis's JSON form. None for a bad seed.

    Unlike Scrapy-Redis's own, it passes through the dupefilter, so a link back to the seed
    does not fetch it again.
    """
    try:
        return _request((data.decode() if isinstance(data, bytes) else data).strip())
    except (ValueError, TypeError) as error:
        # Raising would lose the other seeds that were read along with this one.
        logger.error("Skipped the seed %.200r: %s", data, error)
        return None


def _request(text: str) -> Request:
    fields: dict[str, Any] = json.loads(text) if text.startswith("{") else {"url": text}
    url = fields.pop("url", None)
    if not isinstance(url, str) or site_of(url) is None:
        raise ValueError("it has no http:// or https:// URL")
    parts = urlsplit(url)
    url = parts._replace(path=parts.path or "/", fragment="").geturl()
    method = str(fields.pop("method", "GET"))
    meta = fields.pop("meta", None)
    if fields:
        return FormRequest(url, method=method, meta=meta, formdata=fields)
    return Request(url, method=method, meta=meta)
