"""What counts as one site."""

from urllib.parse import urlsplit

DEFAULT_PORTS = {"http": 80, "https": 443}


def site_of(url: str) -> str | None:
    """The host without `www.`, and the port unless it is the default. None if not a web URL."""
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        return None
    if parts.scheme not in DEFAULT_PORTS or not parts.hostname:
        return None
    host = parts.hostname.removeprefix("www.")
    return host if port in (None, DEFAULT_PORTS[parts.scheme]) else f"{host}:{port}"
