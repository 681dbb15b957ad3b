"""The built-in rules for leaving files out of an egg. Each returns its reason, or None."""

import os
import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from contextlib import suppress
from pathlib import Path, PurePosixPath

from fleet.egg.contents import read_text
from fleet.errors import UsageError
from fleet.inventory.schema import schema
from fleet.inventory.variables import MAX_BYTES as MAX_INVENTORY_BYTES
from fleet.inventory.variables import Variables, with_home
from fleet.redaction import tokens_in

_CONFIGURATION = re.compile(r"scrapy\.cfg|scrapyd\.conf")
_TOP_CONFIGURATION = re.compile(r"setup\.py|inventory([._-].*)?\.toml")
_TABLE_NAME = re.compile(r"^[ \t]*\[[ \t]*(\w+)", re.MULTILINE)
_EXTENDS = re.compile(r"""^[ \t]*extends[ \t]*=[ \t]*["']""", re.MULTILINE)
_FILE_KEY = re.compile(r"""\b(env_file|extends)[ \t]*=[ \t]*["']([^"'\n\0]+)""")
_ENV_FILE_NAME = re.compile(r".*\.env(\.(local|bak|old|orig))?")
# People add one to have git keep a folder that their code expects.
PLACEHOLDERS = (".gitkeep", ".keep")
_LEFTOVER_FILES = {
    "log": re.compile(r".*\.log([.-][\d._-]+)?(\.gz)?|nohup\.out"),
    "pid file": re.compile(r".*\.pid"),
    "Redis dump": re.compile(r".*\.(rdb|aof)"),
}
_TOP_FOLDERS = {
    "build output": {"build", "dist", "htmlcov"},
    "Scrapyd's state": {"eggs", "dbs"},
    "logs": {"log", "logs"},
    "crawl output": {
        *("items", "out", "output", "outputs", "results", "export", "exports"),
        *("crawls", "jobs", "jobdir", "jobdirs"),
    },
}
_FEED_SUFFIXES = {
    *(".json", ".jl", ".jsonl", ".jsonlines", ".ndjson", ".csv", ".tsv", ".xml", ".xls", ".xlsx"),
    *(".db", ".sqlite", ".sqlite3", ".pickle", ".marshal", ".parquet"),
}
_OUTPUT_NAME = re.compile(r"(^|[\W_])(items?|out|outputs?|results?|exports?|scraped)($|[\W\d_])")

_KEY, _DEPLOYMENT = "key material", "deployment file"
HAS_LOGIN = "holds an index's login"
_PACKAGE_LIST = re.compile(
    r".*(requirements|constraints).*\.(txt|in)|(.*/)?(pipfile(\.lock)?|pip\.(conf|ini)"
    r"|(pyproject|uv|pdm|poetry|pylock.*)\.(toml|lock))"
)
_LOGIN = rb"https?://[^\s/]*[^\s/}]@"  # One that ends in a ${VARIABLE} is no secret.
_INDEX_LOGIN = re.compile(_LOGIN + rb"|\[(tool\.pdm\.source|pypi)[^\[]{0,2000}?password *=")
_INDEX_URL = re.compile(rb"(?:index-url|-i)[ =]+(http\S+)|(https?://\S+?/simple)\b")
_KEY_FILE_NAME = re.compile(r"id_(rsa|dsa|ecdsa|ed25519)|.*\.(key|p8|p12|pfx|ppk|keystore|kdbx)")
_DEPLOYMENT_FILE_NAME = re.compile(
    r".*\.(tfstate(\..+)?|(tf|tfvars)(\.json)?)|(.*\.)?(tfplan|kubeconfig)"
    r"|((docker-)?compose([._-].*)?|scrapinghub|serverless)\.ya?ml|fly\.toml|terragrunt\.hcl"
)
# In DER, a private key or a PKCS #12 file begins with its version. The others are Java's stores.
_BINARY_KEY = re.compile(
    rb"(?s)\x30([\x20-\x80]|\x81.|\x82..)\x02\x01(\x00[\x02\x30]|\x01[\x04\x30]|\x03\x30)"
    rb"|(\xfe\xed\xfe\xed|\xce\xce\xce\xce)\0\0\0"
)
# Each begins with a literal, which `re` searches for quickly.
_TELLING_CONTENT = {
    # PEM, OpenSSH and PGP, also inside JSON or YAML. A mere mention has no Base64 after it.
    rb"(?s)-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY( BLOCK)?-----.{0,200}?[A-Za-z0-9+/]{40}": _KEY,
    rb"PuTTY-User-Key-File-\d: ": _KEY,
    rb"AGE-SECRET-KEY-1[A-Z0-9]{58}": _KEY,
    rb'"kty"\s*:[^}]{0,2000}?"[dk]"\s*:\s*"[\w-]{20}': _KEY,
    rb"aws_secret_access_key *= *[A-Za-z0-9+/]{40}": _KEY,
    rb"client-key-data: *\S{40}": _DEPLOYMENT,
    rb"\[tool\.scrapy\.[\"']?deploy[^\[]{0,2000}?(password *=|://[^\s/]+@)": _DEPLOYMENT,
    rb"index-url[ =\"']+" + _LOGIN: _DEPLOYMENT,
    rb"INDEX_URL[ =\"']+" + _LOGIN: _DEPLOYMENT,
    rb"git\+" + _LOGIN: _DEPLOYMENT,
    rb"kind: *Secret\r?\n": _DEPLOYMENT,
    rb'"terraform_version" *: *"\d': _DEPLOYMENT,
    rb"\$ANSIBLE_VAULT;\d": _DEPLOYMENT,
}


def private(path: str) -> str | None:
    """Secrets and tools' own files. Including the folder around them does not include them."""
    name = PurePosixPath(path).name
    if name.startswith(".") and name not in PLACEHOLDERS:
        return "hidden"
    if name == "__pycache__" or name.endswith((".pyc", ".pyo")):
        return "bytecode"
    if name.endswith((".egg", ".egg-info")):
        return "build output"
    if name == "node_modules":
        return "Node.js packages"
    if name.endswith("~"):
        return "editor's backup"
    if _ENV_FILE_NAME.fullmatch(name) or _CONFIGURATION.fullmatch(name):
        return "may hold passwords"
    return "may hold passwords" if _TOP_CONFIGURATION.fullmatch(path) else None


def sensitive(path: str, content: bytes) -> str | None:
    """Keys, and files that describe servers. Code ships whatever it holds, or nothing would run."""
    if is_python(path):
        return None
    name = PurePosixPath(path).name.lower()
    if _KEY_FILE_NAME.fullmatch(name) or _BINARY_KEY.match(content):
        return _KEY
    if _DEPLOYMENT_FILE_NAME.fullmatch(name):
        return _DEPLOYMENT
    if content.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):  # As PowerShell's > writes it.
        content = content.replace(b"\0", b"")
    if _PACKAGE_LIST.fullmatch(path.lower()):
        urls = (b"".join(each).decode(errors="replace") for each in _INDEX_URL.findall(content))
        if _INDEX_LOGIN.search(content) or any(map(tokens_in, urls)):
            return HAS_LOGIN
    return next((why for sign, why in _TELLING_CONTENT.items() if re.search(sign, content)), None)


def is_inventory(file: Path) -> bool:
    """It is recognised by its tables, as another fleet's inventory can have any name."""
    if file.suffix != ".toml" or file.stat().st_size > MAX_INVENTORY_BYTES:
        return False
    try:
        text = read_text(file)
    except UsageError:  # That matters only if it ships, and is reported then.
        return False
    tables = set(_TABLE_NAME.findall(text))
    if _EXTENDS.search(text):
        return tables <= {line.table for line in schema()}
    return {"project", "redis", "hosts"} <= tables


def files_of(inventory: Path) -> set[Path]:
    """With those that it extends, and their env_files. It is only searched, as it may not load."""
    found, unread = {inventory.resolve()}, [inventory]
    variables = Variables([inventory.parent])
    for file in unread:
        for key, name in _FILE_KEY.findall(read_text(file)):
            with suppress(UsageError, OSError):  # An unset variable, or a closed folder.
                named = file.parent / with_home(variables.expand(name, key))
                if named.is_file() and named.resolve() not in found:
                    found.add(named.resolve())
                    unread += [named] * (key == "extends")
    return found


def environment(folder: Path) -> str | None:
    return "virtual environment" if _has(folder, "pyvenv.cfg", "conda-meta") else None


def leftover_file(path: str) -> str | None:
    name = PurePosixPath(path).name.lower()
    return next((why for why, names in _LEFTOVER_FILES.items() if names.fullmatch(name)), None)


def leftover_folder(path: str, folder: Path) -> str | None:
    if _has(folder, "requests.seen", "requests.queue", "spider.state"):
        return "JOBDIR"
    if reason := {"httpcache": "HTTP cache", "appendonlydir": "Redis dump"}.get(folder.name):
        return reason
    top = path.lower().rstrip("/")
    return next((why for why, names in _TOP_FOLDERS.items() if top in names), None)


def holds_code(folder: Path) -> bool:
    return any(folder.glob("*.py"))


def is_python(path: str) -> bool:
    return path.endswith((".py", ".pyi", ".so", ".pyd"))


def is_feed_like(path: str) -> bool:
    plain = re.sub(r"\.(gz|bz2|xz)$", "", path.lower())
    return PurePosixPath(plain).suffix in _FEED_SUFFIXES


def is_named_like_output(path: str) -> bool:
    return bool(_OUTPUT_NAME.search(PurePosixPath(path).name.lower()))


def _has(folder: Path, *names: str) -> bool:
    # Unlike Path.exists, this doesn't raise inside a folder that may not be entered.
    return any(os.path.lexists(folder / name) for name in names)
