"""One host's HTTP session. Proxies, .netrc and CAs are looked up once, not for every call."""

import os
import ssl
from functools import cache
from pathlib import Path
from threading import Lock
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

_loading_authorities = Lock()


def open_session(host: Host) -> requests.Session:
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
