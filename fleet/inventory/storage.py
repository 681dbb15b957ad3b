"""[storage]: where pages and downloaded files are kept."""

import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from fleet.inventory.schema import keys_of
from fleet.inventory.table import Table

_SIZE = re.compile(r"([0-9]{1,15}(?:\.[0-9]+)?) *(?:([kmgt])(i?)b?|b)", re.IGNORECASE)
_SMALLEST = 100_000
_BUCKET = re.compile(r"s3://[\w.-]+(/[^\s/?#]+)*")
_S3_KEYS = ("endpoint", "region", "access_key", "secret_key")


@dataclass(frozen=True)
class StorageTable:
    """Without a `url`, storage is the inventory's Redis."""

    url: str | None = None
    max_size: int | None = None
    endpoint: str | None = None
    region: str | None = None
    access_key: str | None = field(default=None, repr=False)
    secret_key: str | None = field(default=None, repr=False)

    @property
    def is_s3(self) -> bool:
        return (self.url or "").startswith("s3:")


def read_storage(table: Table) -> StorageTable:
    table.allow(keys_of("storage"))
    url, of_s3 = _url(table), {}
    if url and url.startswith("s3:"):
        of_s3 = _s3_options(table)
    elif "url" not in table:  # An environment may well replace the bucket that it inherits.
        for key in (key for key in _S3_KEYS if key in table):
            raise table.error(key, "is only for S3", 'Add url = "s3://bucket/prefix".')
    return StorageTable(url, _size(table, "max_size"), **of_s3)


def _url(table: Table) -> str | None:
    if not (text := (table.text("url") or "").strip()):
        return None
    scheme, _, rest = text.partition("://")
    url = f"{scheme.lower()}://{rest.rstrip('/')}"
    if _BUCKET.fullmatch(url) or re.fullmatch(r"file:///[^?#]+", url):
        return url
    raise table.error(
        "url",
        "is not a URL like s3://bucket/prefix or file:///mnt/shared",
        "A folder needs its whole path, and S3's credentials go in access_key and secret_key.",
    )


def _s3_options(table: Table) -> dict[str, str | None]:
    options = {"region": table.text("region") or None}
    if table.text("endpoint"):
        endpoint = table.url("endpoint", ("http", "https"), "https://s3.example.com").geturl()
        if "@" in urlsplit(endpoint).netloc:
            raise table.error("endpoint", "has credentials", "Use access_key and secret_key.")
        options["endpoint"] = endpoint.rstrip("/")
    if "access_key" in table or "secret_key" in table:
        with table.postponing("storage"):
            keys = ("access_key", "secret_key")
            options |= {key: table.required_text(key, f"${{S3_{key.upper()}}}") for key in keys}
    for key in ("region", "access_key"):  # They go in a header, where the client crashes on these.
        if re.search(r"[^!-~]", options.get(key) or ""):
            raise table.error(key, "has a space or a special character", "Correct it.")
    return options


def _size(table: Table, key: str) -> int | None:
    if (text := table.number_or_word(key)) is None:
        return None
    if match := _SIZE.fullmatch(text.strip()):
        power = "kmgt".index(match[2].lower()) + 1 if match[2] else 0
        if (size := round(float(match[1]) * (1024 if match[3] else 1000) ** power)) >= _SMALLEST:
            return int(size)
    raise table.error(
        key, 'must be a size of at least "100 kB"', 'Give it a unit, as in "500 MB" or "2 GB".'
    )
