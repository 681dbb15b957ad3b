"""HTTP to one host, with each failure explained."""

import ssl
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import requests

from fleet.inventory import Host
from fleet.scrapyd.errors import HostError, NoAnswerError, RejectedError
from fleet.scrapyd.session import open_session
from fleet.scrapyd.sockets import SocketShare


class Transport:
    def __init__(self, host: Host, project: str) -> None:
        self.host = host
        self.project = project
        self._session = open_session(host)
        self._sockets = SocketShare(self._session)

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
        self,
        method: str,
        path: str,
        timeout: float | None = None,
        *,
        headers: Mapping[str, str] = {},
        stream: bool = False,
        **content: Any,
    ) -> requests.Response:
        """Redirects are not followed: a redirected POST would silently become a GET.

        A caller that streams the body takes the socket itself, for as long as it reads.
        """
        host, session = self.host, self._session
        timeout = timeout or host.timeout
        # Not `session.request`, which spends a quarter of its time merging settings.
        request = requests.PreparedRequest()
        try:
            with nullcontext() if stream else self._sockets.taken():
                request.prepare(
                    method,
                    f"{host.url}/{path}",
                    {**session.headers, **headers},
                    auth=session.auth,
                    cookies=session.cookies,
                    **content,
                )
                return session.send(
                    request,
                    timeout=(host.timeout, timeout),
                    proxies=session.proxies,
                    stream=stream,
                    allow_redirects=False,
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
        if isinstance(error, requests.exceptions.SSLError | ssl.SSLError):
            reason = getattr(root, "verify_message", None) or getattr(root, "reason", root)
            return HostError(
                "TLS failure",
                f"TLS with {url} failed: {reason}.",
                "For a private CA set ca_file in the inventory. "
                "Also check the URL's scheme and host name.",
            )
        if isinstance(error, requests.Timeout) or isinstance(root, TimeoutError):
            waited = self.host.timeout if isinstance(error, requests.ConnectTimeout) else timeout
            return NoAnswerError(
                "timed out",
                f"{url} timed out after {waited:g} s.",
                "The host is frozen, behind a firewall, or busy checking an upload. "
                "Try again, or raise its timeout in the inventory.",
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
