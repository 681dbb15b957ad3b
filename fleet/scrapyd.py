"""One host's JSON API."""

import re
from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import quote
from urllib.request import getproxies

import requests

from fleet.errors import FleetError
from fleet.inventory import Host


class HostError(FleetError):
    """A host did not do what was asked. `summary` is the cause in a word or two, for a table."""

    def __init__(self, summary: str, cause: str, next_step: str = "") -> None:
        super().__init__(cause, next_step)
        self.summary = summary


class NoAnswerError(HostError):
    """The request may have been applied, or may still be."""


class RejectedError(HostError):
    """Scrapyd answered, with an error."""

    def __init__(self, message: str) -> None:
        super().__init__("error", *explain_traceback(message))


@dataclass(frozen=True)
class ListedJob:
    id: str
    project: str
    spider: str
    state: Literal["pending", "running", "finished"]


class Scrapyd:
    def __init__(self, host: Host, project: str) -> None:
        self.host = host
        self.project = project
        self._session = requests.Session()  # Without a username, it looks in .netrc.
        if host.username is not None:
            self._session.auth = (host.username.encode(), (host.password or "").encode())  # type: ignore[assignment]

    def jobs(self) -> list[ListedJob]:
        """The jobs of every project: they all take up the host's slots."""
        reply = self._call("GET", "listjobs.json", expect="running")
        return [
            ListedJob(job["id"], job.get("project", ""), job["spider"], state)
            for state in ("pending", "running", "finished")
            for job in reply.get(state, ())
        ]

    def versions(self) -> list[str]:
        """In Scrapyd's order: it runs the last when a job names none."""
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
        self._call("POST", "delversion.json", data={"project": self.project, "version": version})

    def schedule(self, spider: str, version: str, job_id: str) -> None:
        """Never repeat this blindly: Scrapyd starts a job id as often as it is scheduled."""
        data = {"project": self.project, "spider": spider, "_version": version, "jobid": job_id}
        # After a restart, Scrapyd imports the project before it answers.
        self._call("POST", "schedule.json", data=data, timeout=self.host.timeout * 4)

    def cancel(self, job_id: str, signal: Literal["TERM", "KILL"] = "TERM") -> str | None:
        """Drop a pending job, or signal a running one. Returns the state that it was in."""
        data = {"project": self.project, "job": job_id, "signal": signal}
        state: str | None = self._call("POST", "cancel.json", data=data).get("prevstate")
        return state

    def log_tail(self, spider: str, job_id: str, size: int) -> str | None:
        """The last `size` bytes of a job's log, or None if the host has no log of it."""
        # Not `log_url`, which ignores a proxy's prefix, and not a suffix range, which gives 500
        # when it is longer than the file.
        path = "/".join(quote(part, safe="") for part in ("logs", self.project, spider, job_id))
        head = self._request("HEAD", f"{path}.log", headers={"Accept-Encoding": "identity"})
        length = int(head.headers.get("Content-Length", 0)) if head.ok else 0
        if length == 0:
            return None
        span = f"bytes={max(0, length - size)}-{length - 1}"
        response = self._request("GET", f"{path}.log", headers={"Range": span})
        return response.content[-size:].decode(errors="replace") if response.ok else None

    def _call(self, method: str, path: str, expect: str = "status", **options: Any) -> Any:
        response = self._request(method, path, **options)
        if response.text.startswith("Traceback (most recent call last)"):  # With `debug = on`.
            raise RejectedError(response.text)
        try:
            reply = response.json()
        except ValueError:
            reply = None
        if isinstance(reply, dict) and reply.get("status") == "error" and response.ok:
            raise RejectedError(str(reply.get("message")))
        if isinstance(reply, dict) and reply.get("status") == "ok" and expect in reply:
            return reply
        raise self._unexpected(response)

    def _request(
        self, method: str, path: str, timeout: float | None = None, **options: Any
    ) -> requests.Response:
        host = self.host
        timeout = timeout or host.timeout
        try:
            return self._session.request(
                method,
                f"{host.url}/{path}",
                timeout=(host.timeout, timeout),
                verify=str(host.ca_file) if host.ca_file else None,
                proxies={"no_proxy": f"localhost,127.0.0.0/8,{getproxies().get('no', '')}"},
                allow_redirects=False,  # A redirected POST would silently become a GET.
                **options,
            )
        except (requests.RequestException, OSError) as error:
            raise self._unreachable(error, timeout) from None

    def _unreachable(self, error: Exception, timeout: float) -> HostError:
        url = self.host.url
        root: BaseException = error
        while deeper := root.__cause__ or root.__context__:
            root = deeper
        if isinstance(error, requests.exceptions.ProxyError):
            return HostError(
                "proxy failure",
                f"The HTTP proxy in this shell's environment did not reach {url}.",
                "Check http_proxy and https_proxy, or add the host to no_proxy.",
            )
        if isinstance(error, requests.exceptions.SSLError):
            reason = getattr(root, "verify_message", None) or getattr(root, "reason", root)
            return HostError(
                "TLS failure",
                f"TLS with {url} failed: {reason}.",
                "Set ca_file for a private CA, and check the URL's scheme and host name.",
            )
        if isinstance(error, requests.Timeout) or isinstance(root, TimeoutError):
            waited = self.host.timeout if isinstance(error, requests.ConnectTimeout) else timeout
            return NoAnswerError(
                "timed out",
                f"{url} timed out after {waited:g} s.",
                "It is frozen, firewalled or busy checking an upload. Try again, or raise timeout.",
            )
        if isinstance(root, ConnectionRefusedError):
            return HostError(
                "refused",
                f"{url} refused the connection.",
                "Check that Scrapyd runs there, and its bind_address and http_port.",
            )
        if isinstance(root, ConnectionError):
            return NoAnswerError(
                "disconnected",
                f"{url} closed the connection without an answer.",
                "Check the URL's scheme and port, and Scrapyd's log.",
            )
        reason = getattr(root, "strerror", None) or type(root).__name__
        return HostError("unreachable", f"Cannot reach {url}: {reason}.", "Check the URL.")

    def _unexpected(self, response: requests.Response) -> HostError:
        url, status = self.host.url, response.status_code
        if status in (401, 403):
            return HostError(
                f"{status} denied",
                f"{url} answered {status}: the credentials are missing or wrong.",
                "Set username and password in the inventory, or in .netrc.",
            )
        if status == 413:
            return RejectedError(f"The egg is larger than the proxy at {url} allows (HTTP 413).")
        if status in (502, 503, 504):
            return NoAnswerError(
                f"HTTP {status}",
                f"The proxy at {url} answered {status}.",
                "Check that Scrapyd runs behind it.",
            )
        target = f", a redirect to {response.headers['Location']}" if response.is_redirect else ""
        return HostError(
            "not Scrapyd",
            f"{url} is not Scrapyd: it answered HTTP {status}{target}, without Scrapyd's JSON.",
            "Check the URL's port and path.",
        )


def explain_traceback(message: str) -> tuple[str, str]:
    """The cause and the next step in an error that may be a whole Python traceback."""
    lines = message.strip().splitlines() or ["Scrapyd gave no reason"]
    frames = [i for i, line in enumerate(lines) if line.startswith('  File "')]
    after_frames = lines[frames[-1] :] if frames else lines
    cause = " ".join(line for line in after_frames if line and not line.startswith(" "))[:1000]
    if "pkg_resources" in cause:
        return f"{cause}.", "Scrapyd needs it: run pip install 'setuptools<81' on that host."
    if place := re.findall(r'File ".*?\.fleet-unpacked.(?!_fleet)(.+?)", line (\d+)', message):
        cause += " ({}, line {})".format(*place[-1])
    if "No module named" in cause:
        return f"{cause}.", "Install it on that host, or deploy with --include-dependencies."
    return cause.removesuffix(".") + ".", ""
