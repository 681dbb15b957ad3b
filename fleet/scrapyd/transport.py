"""HTTP to one host: its session, its share of the open files, and each failure explained."""

import os
import ssl
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import cache
from io import BytesIO
from pathlib import Path
from threading import Lock, Semaphore
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies

import requests
from requests.adapters import HTTPAdapter
from requests.utils import (
    DEFAULT_CA_BUNDLE_PATH,
    get_netrc_auth,
    select_proxy,
    should_bypass_proxies,
)
from urllib3.util import create_urllib3_context

from fleet.inventory import Host
from fleet.scrapyd.errors import HostError, NoAnswerError, RejectedError

_USUAL_OPEN_FILES = 1024
_AMPLE_OPEN_FILES = 16_384

_loading_authorities = Lock()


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
                if isinstance(request.body, bytes):  # Or the timeout is for all of it at once.
                    request.body = BytesIO(request.body)  # type: ignore[assignment]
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


def open_session(host: Host) -> requests.Session:
    """Proxies, .netrc and CAs are looked up once, and not for every call."""
    session = requests.Session()
    session.trust_env = False
    if host.username is None:
        session.auth = get_netrc_auth(host.lasting_url)
    else:
        session.auth = (host.username.encode(), (host.password or "").encode())  # type: ignore[assignment]
    session.verify = str(
        host.ca_file
        or os.environ.get("REQUESTS_CA_BUNDLE")
        or os.environ.get("CURL_CA_BUNDLE")
        or DEFAULT_CA_BUNDLE_PATH
    )
    named = urlsplit(host.lasting_url)
    if host.dns_url:  # It is called at its address, but its proxy and certificate go by its name.
        session.headers["Host"] = named.netloc
    proxies = getproxies()
    direct = f"localhost,127.0.0.0/8,{proxies.get('no', '')}"
    is_direct = (should_bypass_proxies(url, direct) for url in {host.url, host.lasting_url})
    if select_proxy(host.url, proxies) and not any(is_direct):
        session.proxies = proxies
    else:
        session.mount("https://", _SharedAuthorities(named.hostname if host.dns_url else None))
    return session


class _SharedAuthorities(HTTPAdapter):
    """Loads a CA bundle once for all hosts. requests spends 25 ms on it for each connection."""

    def __init__(self, server_name: str | None) -> None:
        super().__init__()
        self._naming = {"server_hostname": server_name} if server_name else {}

    def build_connection_pool_key_attributes(
        self, request: requests.PreparedRequest, verify: Any, cert: Any = None
    ) -> Any:
        address, options = super().build_connection_pool_key_attributes(request, True, cert)
        with _loading_authorities:
            return address, {**options, **self._naming, "ssl_context": _context_trusting(verify)}

    def cert_verify(self, conn: Any, url: str, verify: Any, cert: Any) -> None:
        """Does nothing: the shared context verifies, and requests would load the bundle again."""


@cache
def _context_trusting(bundle: str) -> ssl.SSLContext:
    context = create_urllib3_context()
    if Path(bundle).is_dir():
        context.load_verify_locations(capath=bundle)
    else:
        context.load_verify_locations(cafile=bundle)
    return context


def _open_files_allowed() -> int:
    try:
        import resource
    except ImportError:  # Windows
        return _USUAL_OPEN_FILES
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return _AMPLE_OPEN_FILES if limit == resource.RLIM_INFINITY else limit


# A third of the files is left for Redis and all else.
_kept_open = Semaphore(_open_files_allowed() // 3)
_for_one_call = Semaphore(_open_files_allowed() // 3)


class SocketShare:
    """The first hosts to be called keep their socket. The rest take turns, and then close it."""

    def __init__(self, session: requests.Session) -> None:
        self._session = session
        self._is_kept = False

    @contextmanager
    def taken(self) -> Iterator[None]:
        if not self._is_kept and _kept_open.acquire(blocking=False):
            self._is_kept = True
            weakref.finalize(self, _kept_open.release)
        self._session.headers["Connection"] = "keep-alive" if self._is_kept else "close"
        if self._is_kept:
            yield
            return
        with _for_one_call:
            try:
                yield
            finally:
                self._session.close()  # In case the host did not. It can be used again.
