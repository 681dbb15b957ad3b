"""[redis]: one server, Sentinel or Cluster, with or without TLS."""

import re
import ssl
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import SplitResult, quote, urlsplit

from fleet.inventory.schema import keys_of
from fleet.inventory.table import Seconds, Table, split_url

_TLS_FILES = {"ca_file": "ssl_ca_certs", "cert_file": "ssl_certfile", "key_file": "ssl_keyfile"}
_SENTINEL_KEYS = ("master", "sentinel_username", "sentinel_password")
_SCHEMES = ("redis", "rediss")


@dataclass(frozen=True)
class RedisServer:
    """`sentinels` are URLs. The keys of `tls_files` are the names of redis-py's options."""

    url: str = field(repr=False)
    worker_url: str = field(repr=False)
    timeout: Seconds = 5
    tls_files: Mapping[str, Path] = field(default_factory=dict)
    sentinels: tuple[str, ...] = field(default=(), repr=False)
    master: str | None = None
    cluster: bool = False
    nodes: tuple[tuple[str, int], ...] = ()

    @property
    def address(self) -> str:
        """The URL without its credentials."""
        parts = urlsplit(self.url)
        if self.master:
            sentinels = ",".join(urlsplit(url).netloc.rpartition("@")[2] for url in self.sentinels)
            return f"{parts.scheme}+sentinel://{sentinels}/{self.master}{parts.path}"
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def read_redis(table: Table) -> RedisServer:
    table.allow(keys_of("redis"))
    cluster = bool(table.flag("cluster"))
    _refuse_mixtures(table, cluster)
    if "sentinels" in table and not table.text("url"):
        scheme = "rediss" if any(key in table for key in _TLS_FILES) else "redis"
        url = _with_credentials(table, urlsplit(f"{scheme}://master/0"), "")
    else:
        url = _url(table, "url", cluster)
    worker_url = _url(table, "worker_url", cluster) if table.text("worker_url") else url
    sentinels = _addresses(table, "sentinels", urlsplit(url).scheme, 26379)
    if "sentinels" in table and not sentinels:
        raise table.error("sentinels", "is empty", 'List them, as in ["10.0.0.5:26379"].')
    nodes = _addresses(table, "nodes", "redis", 6379)
    return RedisServer(
        url,
        worker_url,
        tls_files=_tls_files(table, (url, worker_url)),
        sentinels=tuple(_with_credentials(table, parts, "sentinel_") for parts in sentinels),
        master=table.required_text("master", "mymaster") if sentinels else None,
        cluster=cluster,
        nodes=tuple((parts.hostname or "", parts.port or 0) for parts in nodes),
        **table.values_for(RedisServer),
    )


def _refuse_mixtures(table: Table, cluster: bool) -> None:
    if cluster and "sentinels" in table:
        raise table.error("cluster", "cannot go with sentinels", "Remove one of them.")
    if "nodes" in table and not cluster:
        raise table.error("nodes", "is only for a Cluster", "Add cluster = true, or remove it.")
    for key in _SENTINEL_KEYS:
        if key in table and "sentinels" not in table:
            raise table.error(key, "needs sentinels", 'Add sentinels = ["10.0.0.5:26379"].')


def _url(table: Table, key: str, cluster: bool) -> str:
    parts = table.url(key, _SCHEMES, "redis://127.0.0.1:6379/0")
    if not re.fullmatch(r"/?[0-9]*", parts.path):
        raise table.error(key, "must end in a database number, such as /0")
    if cluster and parts.path.strip("/0"):
        raise table.error(
            key,
            "names a database that a Cluster lacks",
            "A Cluster has only database 0. End the URL in /0.",
        )
    if parts.query:
        _refuse_unknown_options(table, key, parts.geturl())
    return _with_credentials(table, parts, "")


def _refuse_unknown_options(table: Table, key: str, url: str) -> None:
    from redis import ConnectionPool, RedisError  # Slow to import, and few URLs have a query.

    with suppress(AttributeError, TypeError, ValueError, RedisError):
        pool = ConnectionPool.from_url(url)
        pool.make_connection()  # It connects only when it is used.
        options = pool.connection_kwargs
        # fleet sets retries and the protocol itself, and relies on both.
        if "retry" not in options and str(options.get("protocol", 2)) == "2":
            return
    raise table.error(
        key,
        "has an option after its ? that can't be used",
        "Correct or remove it. Those that begin with ssl_ need rediss://.",
    )


def _with_credentials(table: Table, parts: SplitResult, prefix: str) -> str:
    """The URL with the table's credentials, unless it has its own."""
    given = [quote(table.text(prefix + key) or "", safe="") for key in ("username", "password")]
    if not any(given) or parts.password:
        return parts.geturl()
    address = parts.netloc.rpartition("@")[2]
    return parts._replace(netloc=f"{parts.username or given[0]}:{given[1]}@{address}").geturl()


def _addresses(table: Table, key: str, scheme: str, port: int) -> list[SplitResult]:
    found = []
    for text in table.texts(key) or ():
        parts = split_url(text if "://" in text else f"{scheme}://{text}", _SCHEMES)
        if not parts or parts.path.strip("/0") or "," in text:
            raise table.error(key, f'must be a list of addresses like "10.0.0.5:{port}"')
        netloc = parts.netloc if parts.port else f"{parts.netloc.removesuffix(':')}:{port}"
        found.append(parts._replace(netloc=netloc, path=""))
    return found


def _tls_files(table: Table, urls: tuple[str, ...]) -> dict[str, Path]:
    files = {key: file for key in _TLS_FILES if (file := table.file(key))}
    if files and not any(url.startswith("rediss:") for url in urls):
        raise table.error(next(iter(files)), "needs TLS", "Begin the url with rediss://.")
    if "key_file" in files and "cert_file" not in files:
        raise table.error("cert_file", "is missing, but there is a key_file", "Add it.")
    try:
        if "ca_file" in files:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(files["ca_file"])
    except OSError:
        raise table.error(
            "ca_file", "holds no readable PEM certificate", "Name the CA's certificate in PEM form."
        ) from None
    try:
        if "cert_file" in files:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.load_cert_chain(files["cert_file"], files.get("key_file"), password="")
    except OSError:
        raise table.error(
            "cert_file",
            "is not a readable PEM certificate with its key",
            "Name its key as key_file. The key must have no passphrase.",
        ) from None
    return {_TLS_FILES[key]: file for key, file in files.items()}
