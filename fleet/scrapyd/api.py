"""Scrapyd's JSON calls, and its logs, which are read by range."""

from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from datetime import datetime
from email.utils import mktime_tz, parsedate_tz
from typing import Literal, Self
from urllib.parse import quote

import requests

from fleet.scrapyd.errors import NO_REASON, HostError, RejectedError
from fleet.scrapyd.transport import Transport

_AS_STORED = {"Accept-Encoding": "identity"}
# How much is read and dropped to reach a range, behind a proxy that sends whole files.
_SKIPPED_BYTES = 8_000_000
_TAIL_BYTES = 16_000
# In seconds. Each failed heartbeat touches the file, and one can take several timeouts to fail.
_FRESH = 60


@dataclass(frozen=True)
class ListedJob:
    """Its times are on the host's wall clock: Scrapyd doesn't say in which zone."""

    id: str
    project: str
    spider: str
    state: Literal["pending", "running", "finished"]
    start_time: datetime | None = None
    end_time: datetime | None = None


class Scrapyd(Transport):
    def for_project(self, project: str) -> Self:
        """The same host, over the same connection."""
        other = copy(self)
        other.project = project
        return other

    def jobs(self) -> list[ListedJob]:
        """The jobs of every project: they all take up the host's slots."""
        reply = self._call("GET", "listjobs.json", expect="running")
        return [
            ListedJob(
                job["id"],
                job.get("project", ""),
                job["spider"],
                state,
                _wall_time(job.get("start_time")),
                _wall_time(job.get("end_time")),
            )
            for state in ("pending", "running", "finished")
            for job in reply.get(state, ())
        ]

    def versions(self) -> list[str]:
        """In Scrapyd's order. A job that names no version runs the last one."""
        params = {"project": self.project}
        return list(self._call("GET", "listversions.json", "versions", params=params)["versions"])

    def spiders(self, version: str, timeout: float | None = None) -> list[str]:
        """Scrapyd imports the version if it has not yet, so this also proves that it works."""
        params = {"project": self.project, "_version": version}
        reply = self._call("GET", "listspiders.json", "spiders", params=params, timeout=timeout)
        return [name for name in reply["spiders"] if name]

    def upload(self, version: str, egg: bytes) -> None:
        """Scrapyd stores the egg first and checks it second: a rejected one has to be deleted."""
        self._call(
            "POST",
            "addversion.json",
            data={"project": self.project, "version": version},
            files={"egg": ("project.egg", egg)},
            timeout=self.host.upload_timeout,
        )

    def delete(self, version: str) -> None:
        """Scrapyd answers once the files are gone, and a project's caches can be large."""
        data = {"project": self.project, "version": version}
        self._call("POST", "delversion.json", data=data, timeout=self.host.upload_timeout)

    def schedule(self, spider: str, version: str, job_id: str) -> None:
        """Never repeat this blindly: Scrapyd starts a job id as often as it is scheduled."""
        data = {"project": self.project, "spider": spider, "_version": version, "jobid": job_id}
        # After a restart, Scrapyd imports the project before it answers.
        self._call("POST", "schedule.json", data=data, timeout=self.host.timeout * 4)

    def cancel(self, job_id: str, signal: Literal["TERM", "KILL", "0"] = "TERM") -> str | None:
        """Drop a pending job, or signal a running one. Returns the state it was in, or "exited"."""
        data = {"project": self.project, "job": job_id, "signal": signal}
        try:
            state: str | None = self._call("POST", "cancel.json", data=data).get("prevstate")
        except RejectedError as error:
            # 1.4 gives only the exception's text, and this one has none.
            if "ProcessExitedAlready" in error.cause or NO_REASON in error.cause:
                return "exited"
            raise
        return state

    def has_exited(self, job_id: str) -> bool:
        """Of a job listed as running, as it is until its child processes have ended too."""
        with suppress(HostError):  # 1.4 can't send a signal by number, and a proxy may refuse.
            return self.cancel(job_id, "0") == "exited"
        return False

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


def _wall_time(text: object) -> datetime | None:
    try:
        return datetime.fromisoformat(str(text)).replace(tzinfo=None)
    except ValueError:
        return None
