"""Where packages come from: the indexes that a project and this machine name, and their logins.

uv reads only its own configuration. A name that pip, PDM or Poetry would look up in a private
index would go to the public one, so uv is told of theirs too. precedence.py puts them in order.
"""

import configparser
import os
import re
import sys
import tomllib
from base64 import b64encode
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote, unquote
from zlib import crc32

from fleet.errors import UsageError
from fleet.inventory.variables import VARIABLE, Variables, read_text, with_home
from fleet.redaction import MASK, redact, tokens_in

# An explicit one is asked only for its own packages.
Kind = Literal["default", "extra", "explicit", "links", "no-index", "trusted"]
SOURCES: tuple[Kind, ...] = ("links", "extra", "default")

PIP_OPTIONS: dict[str, Kind] = {
    "index-url": "default",
    "extra-index-url": "extra",
    "find-links": "links",
    "no-index": "no-index",
    "trusted-host": "trusted",
}
PYPI = "https://pypi.org/simple"
_LOGIN = re.compile(r"(?:(?<=http://)|(?<=https://))([^\s/]+)@")
# With a slash in its password it is no address, and uv quotes it whole.
_BAD_LOGIN = re.compile(r"(?<=://)[\w.%-]+:(?!\d+[/,'])[^\s@]*/[^\s@]*@([^\s/]*@)?")
_ORIGIN = re.compile(r"(?<=://)[^/]*")
LOGIN_VARIABLE = re.compile(r"(UV_INDEX|POETRY_HTTP_BASIC)_\w+_(USERNAME|PASSWORD)|INDEX_TOKEN_\w+")
_UV_VARIABLES: dict[str, Kind] = {
    "UV_DEFAULT_INDEX": "default",
    "UV_INDEX_URL": "default",
    "UV_INDEX": "extra",
    "UV_EXTRA_INDEX_URL": "extra",
    "UV_FIND_LINKS": "links",
    "UV_INSECURE_HOST": "trusted",
}


@dataclass(frozen=True)
class Index:
    """`url` may have a login and `${VARIABLES}`. `packages` may come from nowhere else."""

    url: str
    kind: Kind
    name: str = ""
    packages: tuple[str, ...] = ()

    @classmethod
    def at(cls, place: str, kind: Kind, folder: Path, name: str = "") -> "Index":
        is_path = kind not in ("no-index", "trusted") and not re.search(r"://|^\$", place)
        return cls((folder / with_home(place)).resolve().as_uri() if is_path else place, kind, name)

    @property
    def is_pypi(self) -> bool:
        return bool(re.match(r"https?://pypi\.(python\.)?org(/|$)", self.url))

    @property
    def exists(self) -> bool:
        return (folder := local_path(self.url)) is None or folder.exists()

    @property
    def tokens(self) -> dict[str, str]:
        """Those in its path, each by a variable whose name does not depend on its value."""
        tokens, parts = tokens_in(self.url), _LOGIN.sub("", self.url).rstrip("/").split("/")
        place = crc32("/".join(part for part in parts if part not in tokens).encode())
        return {f"${{INDEX_TOKEN_{place + n:X}}}": token for n, token in enumerate(tokens)}

    def concealed(self) -> "Index":
        url = without_logins(self.url)
        for variable, token in self.tokens.items():
            url = url.replace(f"/{token}", f"/{variable}")
        return replace(self, url=url)


def without_logins(text: str) -> str:
    """One whose secret part is a variable stays, so that another machine knows what to fill in."""
    return _LOGIN.sub(lambda m: m[0] if re.fullmatch(r"([^:]*:)?\$\{\w+\}", m[1]) else "", text)


def read_toml(file: Path) -> dict[str, Any]:
    """Empty if there is no such file."""
    if not file.is_file():
        return {}
    try:
        return tomllib.loads(read_text(file, "a TOML file", "Check its permissions."))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{file} is not valid TOML: {error}.", "Correct that line.") from None


# What each tool's configuration names


def of_uv(table: dict[str, Any], folder: Path) -> Iterator[Index]:
    for entry in table.get("index", ()):
        kind: Kind = "default" if entry.get("default") else "extra"
        kind = "links" if entry.get("format") == "flat" else kind
        kind = "explicit" if entry.get("explicit") else kind
        yield Index.at(entry["url"], kind, folder, entry.get("name", ""))
    for options in (table.get("pip", {}), table):
        for option, kind in PIP_OPTIONS.items():
            if value := options.get(option):
                places = value if isinstance(value, list) else [str(value)]
                yield from (Index.at(place, kind, folder) for place in places)


def of_pdm(table: dict[str, Any], folder: Path) -> Iterator[Index]:
    for entry in table.get("source", ()):
        if "url" not in entry:
            raise UsageError(
                f"Only PDM's own configuration has the URL of its source {entry['name']}.",
                "Give it a url in pyproject.toml.",
            )
        url: str = entry["url"]
        kind: Kind = "default" if entry["name"] == "pypi" else "extra"
        if "username" in entry:
            parts = (str(entry.get(key, "")) for key in ("username", "password"))
            url = _with_login(url, ":".join(quote(part, safe="${}") for part in parts))
        kind = "links" if entry.get("type") == "find_links" else kind
        index = Index.at(url, kind, folder, entry["name"])
        yield replace(index, packages=tuple(entry.get("include_packages", ())))


def of_poetry(table: dict[str, Any], folder: Path) -> Iterator[Index]:
    entries = table.get("dependencies", {})
    sources = {name: e.get("source") for name, e in entries.items() if isinstance(e, dict)}
    for entry in table.get("source", ()):
        # A primary source takes the place of PyPI, unless that is listed too, which has no URL.
        kinds: dict[str, Kind] = {
            "explicit": "explicit",
            "supplemental": "extra",
            "secondary": "extra",
        }
        kind = kinds.get(entry.get("priority"), "default") if "url" in entry else "extra"
        own = tuple(name for name, source in sources.items() if source == entry["name"])
        yield replace(Index.at(entry.get("url", PYPI), kind, folder, entry["name"]), packages=own)


def of_pipenv(
    sources: list[dict[str, Any]], entries: dict[str, Any], others: Kind
) -> Iterator[Index]:
    """`others` is the kind of all but the first."""
    named = {name: e.get("index") for name, e in entries.items() if isinstance(e, dict)}
    for position, entry in enumerate(sources):
        url, name = re.sub(r"\$(\w+)", r"${\1}", entry["url"]), entry.get("name", "")
        own = tuple(package for package, index in named.items() if position and index == name)
        yield Index(url, others if position else "default", name, own)


def of_this_machine() -> list[Index]:
    """uv's own come before pip's, and the environment before files."""
    found = []
    for variable, kind in _UV_VARIABLES.items():
        for value in os.environ.get(variable, "").replace(",", " ").split():
            name, place = re.findall(r"(?:([\w.-]+)=)?(.+)", value)[0]
            found.append(Index.at(place, kind, Path(), name))
    for folder in reversed(_config_folders()):
        found += of_uv(read_toml(folder / "uv/uv.toml"), folder / "uv")
    options = _pip_options()
    for option, kind in PIP_OPTIONS.items():
        places = options.get(option, "").split()
        if kind != "no-index" or set(map(str.lower, places)) & {"1", "true", "yes", "on"}:
            found += (Index.at(place, kind, Path()) for place in places)
    # pip passes over a folder that does not exist, and uv would not.
    return [each for each in found if each.exists]


def possible_caches() -> list[Index]:
    """The folders that pip's own files name, and that nobody has chosen for this command."""
    options = {} if os.environ.get("PIP_CONFIG_FILE") else _pip_options()
    return [
        Index.at(place, PIP_OPTIONS[option], Path())
        for option in ("find-links", "extra-index-url")
        if not os.environ.get(f"PIP_{option.upper().replace('-', '_')}")
        for place in options.get(option, "").split()
        if not place.startswith("http")
    ]


def _config_folders() -> list[Path]:
    """Each overrules those before it."""
    system = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)
    user = os.environ.get("XDG_CONFIG_HOME") or os.environ.get("APPDATA") or "~/.config"
    return [*map(Path, system), Path("/etc"), with_home(user)]


def _pip_options() -> dict[str, str]:
    folders = _config_folders()
    places = [*folders, *(folder / "pip" for folder in folders[:-1]), with_home("~/.pip")]
    places += [with_home("~/Library/Application Support/pip"), folders[-1] / "pip"]
    places += map(Path, filter(None, (sys.prefix, os.environ.get("VIRTUAL_ENV"))))
    files = [place / name for place in places for name in ("pip.conf", "pip.ini")]
    chosen = os.environ.get("PIP_CONFIG_FILE", "")
    options = {} if chosen == os.devnull else _read_pip_files([*files, Path(chosen)])
    variables = {name[4:]: value for name, value in os.environ.items() if name.startswith("PIP_")}
    return options | {name.lower().replace("_", "-"): v for name, v in variables.items() if v}


def _read_pip_files(files: Iterable[Path]) -> dict[str, str]:
    parser = configparser.RawConfigParser(strict=False)
    for file in filter(os.path.isfile, files):
        try:
            parser.read_string(read_text(file, "pip's configuration", "Check its permissions."))
        except configparser.Error:  # Its message would quote the line, which may have a password.
            raise UsageError(f"{file} is not in pip's format.", "Correct it.") from None
    sections = (parser[name] for name in ("global", "install") if name in parser)
    return {key.replace("_", "-"): value for each in sections for key, value in each.items()}


def local_path(url: str) -> Path | None:
    from urllib.request import url2pathname  # It takes long to import.

    return Path(url2pathname(url.removeprefix("file://"))) if url.startswith("file:") else None


# Logging in


class Access:
    """Indexes with their logins, which are only ever in memory, a pipe and the environment."""

    def __init__(self, indexes: Iterable[Index], folder: Path) -> None:
        self.indexes = list(dict.fromkeys(indexes))
        self._variables = Variables([folder])
        self._logins: dict[str, str] = {}
        self._hidden: dict[str, str] = {}
        self._tokens = {name: t for each in self.indexes for name, t in each.tokens.items()}
        for index in self.indexes:
            bare = _LOGIN.sub("", index.concealed().url)
            if login := self._login_of(index):
                self._logins.setdefault(self._filled(bare), login)
            # Some indexes have a token in their path, and so in the address of each file.
            for match in VARIABLE.finditer(bare.partition("://")[2].partition("/")[2]):
                self._hidden[self._filled(match[0])] = match[0]

    def signed(self, text: str) -> str:
        """With the values of its variables, and with the login for each URL that needs one.

        A repository's would be on Git's command line, so it goes by `_for_git`.
        """

        def sign(url: re.Match[str]) -> str:
            return _LOGIN.sub("", url[0]) if url[1] else self._signed(url[0])

        return re.sub(r"(git\+)?\w+://\S+", sign, self.expand(text))

    def expand(self, text: str) -> str:
        """A login is percent-encoded, as a variable may hold any password."""

        def filled(text: str) -> str:
            text = VARIABLE.sub(lambda match: self._tokens.get(match[0], match[0]), text)
            return self._variables.expand(text, "The address of a package or an index")

        def encoded(login: re.Match[str]) -> str:
            parts = filled(login[1]).split(":", 1)
            return ":".join(quote(unquote(part), safe="") for part in parts) + "@"

        return _LOGIN.sub(encoded, filled(_LOGIN.sub(encoded, text)))

    def concealed(self, url: str) -> str:
        """The opposite of `signed`."""
        for value, variable in self._hidden.items():
            url = re.sub(rf"(?<=/){re.escape(value)}(?=/)", variable, url) if value else url
        return _LOGIN.sub("", url)

    def masked(self, text: str) -> str:
        secrets = [
            unquote(login.partition(":")[2] or login.rstrip(":")) for login in self._logins.values()
        ]
        text = _BAD_LOGIN.sub(f"{MASK}@", text)
        return _LOGIN.sub(f"{MASK}@", redact(text, [*secrets, *self._hidden]))

    def environment(self, asked: list[str], requirements: str) -> dict[str, str]:
        """For uv, which takes a name only from the first of the `asked` indexes that has it."""
        options = _pip_options()
        variables = {name: v for name, v in os.environ.items() if name not in _UV_VARIABLES}
        given = self._for_git(requirements) | {
            "UV_INDEX": " ".join(asked[:-1]),
            "UV_DEFAULT_INDEX": "".join(asked[-1:]),
            "UV_FIND_LINKS": ",".join(self._urls("links")),
            "UV_INSECURE_HOST": " ".join(self._urls("trusted")),
        }
        for number, index in enumerate(self.indexes):
            if index.packages and (login := _LOGIN.search(self.signed(index.url))):
                user, _, password = login[1].partition(":")
                given[f"UV_INDEX_FLEET{number}_USERNAME"] = unquote(user)
                given[f"UV_INDEX_FLEET{number}_PASSWORD"] = unquote(password)
        pips = {"SSL_CERT_FILE": options.get("cert"), "SSL_CLIENT_CERT": options.get("client-cert")}
        return {name: value for name, value in (pips | variables | given).items() if value}

    def _for_git(self, requirements: str) -> dict[str, str]:
        variables, count = {}, int(os.environ.get("GIT_CONFIG_COUNT") or 0)
        urls = re.findall(r"git\+(https?://[^\s/]+[^\s@#]*)", self.expand(requirements))
        for url, signed in {_LOGIN.sub("", url): self._signed(url) for url in urls}.items():
            if login := _LOGIN.search(signed):
                user, _, password = login[1].partition(":")
                basic = b64encode(unquote(f"{user}:{password}").encode()).decode()
                variables[f"GIT_CONFIG_KEY_{count}"] = f"http.{url}.extraHeader"
                variables[f"GIT_CONFIG_VALUE_{count}"] = f"Authorization: Basic {basic}"
                variables["GIT_CONFIG_COUNT"] = str(count := count + 1)
        return variables

    def _urls(self, kind: Kind) -> list[str]:
        urls = (self.signed(each.url) for each in self.indexes if each.kind == kind)
        return list(dict.fromkeys(urls))

    def _signed(self, url: str) -> str:
        origin = _ORIGIN.findall(url)[0]
        known = [each for each in self._logins if _ORIGIN.findall(each) == [origin]]
        nearest = max(known, key=lambda each: _shared_length(each, url), default=None)
        return _with_login(url, self._logins[nearest]) if nearest else url

    def _login_of(self, index: Index) -> str:
        if given := _LOGIN.search(self._filled(index.url)):
            return given[1]
        name = re.sub(r"\W", "_", index.name).upper()
        for prefix in (f"UV_INDEX_{name}", f"POETRY_HTTP_BASIC_{name}") if name else ():
            parts = [self._variables.get(f"{prefix}_{key}") for key in ("USERNAME", "PASSWORD")]
            if any(parts):
                return ":".join(quote(part or "", safe="") for part in parts)
        return ""

    def _filled(self, text: str) -> str:
        """A variable that is not set is an error only once its address is used."""
        try:
            return self.expand(text)
        except UsageError:
            return ""


def _with_login(url: str, login: str) -> str:
    return url.replace("://", f"://{login}@", 1)


def _shared_length(one: str, other: str) -> int:
    pairs = zip(one.partition("://")[2], other.partition("://")[2], strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
