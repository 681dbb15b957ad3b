"""Reading a job's log by range."""

from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from urllib.parse import quote

import requests

from fleet.scrapyd.errors import HostError
from fleet.scrapyd.transport import Transport

_AS_STORED = {"Accept-Encoding": "identity"}
# How much is read and dropped to reach a range, behind a proxy that sends whole files.
_SKIPPED_BYTES = 8_000_000
_TAIL_BYTES = 16_000
# In seconds. Each failed heartbeat touches the file, and one can take several timeouts to fail.
_FRESH = 60


class LogFiles(Transport):
    def log_size(self, spider: str, job_id: str) -> int | None:
        """None if the host has no log of this job."""
        response = self._request("HEAD", self._log_path(spider, job_id), headers=_AS_STORED)
        if response.status_code == 404:
            return None
        length = response.headers.get("Content-Length", "")
        if response.status_code != 200 or not length.isdecimal():
            raise self._unexpected(response)
        return int(length)

    def log_range(self, spider: str, job_id: str, start: int, end: int) -> bytes:
        """The bytes from `start` up to `end`: fewer if the log has shrunk or gone."""
        if start >= end:
            return b""
        # Not a suffix range, which gives 500 when it is longer than the file.
        headers = _AS_STORED | {"Range": f"bytes={start}-{end - 1}"}
        path = self._log_path(spider, job_id)
        with (
            self._sockets.taken(),
            self._request("GET", path, headers=headers, stream=True) as response,
        ):
            if response.status_code in (404, 416):
                return b""
            if response.status_code not in (200, 206):
                raise self._unexpected(response)
            skipped = start if response.status_code == 200 else 0
            if skipped > _SKIPPED_BYTES:
                raise HostError(
                    "no ranges",
                    f"{self.host.url} ignores requests for part of a log, and this one is large.",
                    "Let the proxy in front of Scrapyd pass the Range header on.",
                )
            return self._read(response, skipped + end - start)[skipped:]

    def log_tail(self, spider: str, job_id: str, size: int = _TAIL_BYTES) -> str | None:
        """The last `size` bytes of a job's log, or None if they can't be had."""
        with suppress(HostError):
            if length := self.log_size(spider, job_id):
                tail = self.log_range(spider, job_id, max(0, length - size), length)
                return tail.decode(errors="replace")
        return None

    def is_cut_off(self, spider: str, job_id: str) -> bool:
        """Whether the job keeps touching the file that says that it is alive without Redis."""
        response = self._request("HEAD", self._log_path(spider, job_id, ".log.no-redis"))
        now, touched = (
            parsedate_tz(response.headers.get(h, "")) for h in ("Date", "Last-Modified")
        )
        is_there = response.status_code == 200
        return bool(is_there and now and touched and mktime_tz(now) - mktime_tz(touched) < _FRESH)

    def _log_path(self, spider: str, job_id: str, suffix: str = ".log") -> str:
        # Not `log_url`, which ignores a proxy's prefix, and which 1.4 omits for running jobs.
        parts = ("logs", self.project, spider, job_id + suffix)
        return "/".join(quote(part, safe="") for part in parts)

    def _read(self, response: requests.Response, limit: int) -> bytes:
        body = bytearray()
        try:
            for piece in response.iter_content(1 << 16):
                body += piece
                if len(body) > limit:
                    break
        except requests.RequestException as error:
            raise self._unreachable(error, self.host.timeout) from None
        return bytes(body[:limit])
