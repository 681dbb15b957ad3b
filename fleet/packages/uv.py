"""Running uv, with a scratch folder, for one lock. No login is on its command line or in a file."""

import base64
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile, mkdtemp
from urllib.parse import unquote, urljoin, urlsplit
from zipfile import ZipInfo

import requests
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from fleet.errors import FleetError, UsageError
from fleet.inventory.variables import with_home
from fleet.packages.indexes import (
    SOURCES,
    Access,
    Index,
    local_path,
    of_this_machine,
    without_logins,
)
from fleet.packages.lock import Lock, Pin
from fleet.packages.platforms import BY_HAND, Platform
from fleet.packages.requirements import Requirements, find_requirements

TIMEOUT = 900
OTHER_VERSIONS = "`fleet deploy --upgrade` chooses the versions anew, for the hosts of today."
NOT_PURE = "what it builds into is not pure Python."
NOT_SOURCE = shutil.ignore_patterns(
    ".venv", "venv", ".tox", ".scrapy", ".*_cache", "node_modules", "*.egg-info", "__pycache__"
)

_ERROR_LINES = 8
_ERROR_WIDTH = 400
_FILE = re.compile(r"/(?:([\w.]+)-[^/]+\.whl|([\w.-]+)-[^/-]+\.(?:tar\.gz|zip))$")
_URL_WITH_LOGIN = re.compile(r"https?://[^\s/'\"]+@[^\s'\"]+")


class UvError(FleetError):
    """uv failed. The cause is in its own words."""


@dataclass
class Uv:
    lock: Lock
    folder: Path  # The project's, which may not exist.
    scratch: Path
    access: Access
    unpacked: dict[Path, str] = field(default_factory=dict)  # The lock's own wheels.

    def run(self, *arguments: str | Path, lines: Iterable[str] = (), macos: str = "") -> None:
        command = [find_uv_bin(), *map(str, arguments), "--python", sys.executable]
        command += ["--no-python-downloads", "--quiet", "--color", "never"]
        command += ["--no-index"] * any(each.kind == "no-index" for each in self.access.indexes)
        text = "".join(f"{line}\n" for line in lines)
        environment = self.access.environment(self.asked, text) | {"UV_NO_WRAP": "1"}
        environment |= {"MACOSX_DEPLOYMENT_TARGET": macos} if macos else {}
        if "UV_CACHE_DIR" not in environment and not os.access(_caches(), os.W_OK):
            environment["UV_CACHE_DIR"] = str(self.scratch / "cache")
        with TemporaryFile() as output:  # A pipe would stay open for a build that outlives uv.
            try:
                ended = subprocess.run(
                    command,
                    input=self.access.signed(text).encode(),
                    stdout=subprocess.DEVNULL,
                    stderr=output,
                    cwd=self.folder if self.folder.is_dir() else self.scratch,
                    env=environment,
                    timeout=TIMEOUT,
                )
            except subprocess.TimeoutExpired:
                raise UvError(f"uv did not finish in {TIMEOUT} s.") from None
            if ended.returncode:
                output.seek(0)
                raise UvError(_gist(self.access.masked(output.read().decode(errors="replace"))))

    def pip(
        self, verb: str, platform: Platform, *arguments: str | Path, lines: Iterable[str]
    ) -> None:
        target = ["--python-version", platform.python, "--python-platform", platform.target]
        self.run("pip", verb, *arguments, *target, lines=lines, macos=platform.macos)

    @cached_property
    def asked(self) -> list[str]:
        """The addresses of the lock's indexes, in their order."""
        sources = (each for each in self.lock.indexes if each.kind in SOURCES)
        urls = ((each.kind, self.access.signed(each.url)) for each in sources)
        return [self._as_index(url) if kind == "links" else url for kind, url in urls]

    def _as_index(self, links: str) -> str:
        """uv gives --find-links no precedence, so a stranger's later version would win."""
        index = self.new_folder()
        for url in self._linked_from(links):
            if file := _FILE.search(unquote(url.partition("#")[0].partition("?")[0])):
                (folder := index / canonicalize_name(file[1] or file[2])).mkdir(exist_ok=True)
                with (folder / "index.html").open("a", encoding="utf-8") as page:
                    page.write(f'<a href="{url}">file</a>\n')
        return index.as_uri()

    def _linked_from(self, url: str) -> list[str]:
        if url.startswith(("http:", "https:")):
            environment = self.access.environment([], "")
            is_trusted = urlsplit(url).hostname in re.split(
                "[ :]", environment.get("UV_INSECURE_HOST", "")
            )
            verify = not is_trusted and environment.get("SSL_CERT_FILE", True)
            try:
                reply = requests.get(
                    url, timeout=60, verify=verify, cert=environment.get("SSL_CLIENT_CERT")
                )
                reply.raise_for_status()
            except requests.RequestException as error:
                cause = self.access.masked(f"Can't read the --find-links page {url}: {error}.")
                raise FleetError(cause, "Check its address and login.") from None
            url, page = without_logins(reply.url), reply.text
        elif (place := self.folder / (local_path(url) or url)).is_dir():
            return [file.as_uri() for file in sorted(place.iterdir())]
        else:
            url, page = place.as_uri(), place.read_text("utf-8", "replace")
        return [urljoin(url, link) for link in re.findall(r"""(?i)href=["']?([^"'\s>]+)""", page)]

    def new_folder(self) -> Path:
        return Path(mkdtemp(dir=self.scratch))

    def copy_of(self, source: Path) -> Path:
        """A build would leave build/ and an egg-info in the folder itself."""
        copy = self.new_folder() / source.name
        return shutil.copytree(source, copy, ignore=NOT_SOURCE, ignore_dangling_symlinks=True)

    def address(self, pin: Pin) -> str:
        """Where this machine can get it."""
        if "://" in pin.url:
            return pin.url
        if pin.url in self.lock.wheels:
            file = self.new_folder() / pin.url.rpartition("/")[2]
            file.write_bytes(base64.b64decode(self.lock.wheels[pin.url]))
            self.unpacked[file] = pin.url
            return file.as_uri()
        for folder in (self.folder, Path(self.lock.folder)):
            if (file := Path(os.path.normpath(folder / pin.url))).is_file():
                return file.as_uri()
        raise FleetError(
            f"The release has {pin.name} from the file {file}, which this machine lacks.",
            "Run `fleet deploy` on a machine that has it, or put the package in an index.",
        )


@contextmanager
def uv_for(lock: Lock, folder: Path, requirements: Requirements | None = None) -> Iterator[Uv]:
    """The project's files and this machine have the logins that the lock leaves out.

    With `requirements` the lock is being made from them, and otherwise it stays as it is.
    """
    if requirements is None:
        # It may be another machine, and uv fails on a folder that is not there.
        lock = replace(deepcopy(lock), indexes=[index for index in lock.indexes if index.exists])
        with suppress(UsageError):
            requirements = find_requirements(folder)
    # The project may have other indexes by now, so they give only their logins.
    known = [*(indexes_of(requirements) if requirements else ()), *of_this_machine()]
    known = [Index(each.url, "explicit", each.name) for each in known]
    try:
        with TemporaryDirectory(prefix="fleet-packages-") as scratch:
            yield Uv(lock, folder, Path(scratch).resolve(), Access([*lock.indexes, *known], folder))
    except OSError as error:
        raise FleetError(
            f"Can't prepare the packages: {error}.", "Check the permissions and the free space."
        ) from None


def indexes_of(requirements: Requirements) -> list[Index]:
    """With one for each address that has a login, as uv leaves that out of what it resolves."""
    texts = [*(line.text for line in requirements.lines), str(requirements.uv_settings)]
    signed = _URL_WITH_LOGIN.findall(" ".join(texts))
    return [*requirements.indexes, *(Index(url, "explicit") for url in signed)]


def no_wheel(name: str, platform: Platform, why: str) -> FleetError:
    return FleetError(
        f"{name} has no wheel for {platform}, and {why}",
        "Require a version that has one, or build its wheel on such a host (`pip wheel`) and "
        f"offer it with --find-links. Or {BY_HAND}. {OTHER_VERSIONS}",
    )


def set_mode(member: ZipInfo, mode: int) -> None:
    """Only whether it is executable, so that a zip file is the same wherever it is made."""
    member.create_system = 3
    member.external_attr = (0o100755 if mode & 0o100 else 0o100644) << 16


def cache_folder() -> Path:
    """In the temporary folder for a user who has no home, as in some containers."""
    if os.access(_caches(), os.W_OK):
        return _caches() / "fleet" / "packages"
    return Path(_temporary_cache().name)


@cache
def _temporary_cache() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="fleet-packages-")


def _caches() -> Path:
    folder = with_home(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    if folder.is_absolute():
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
    return folder


def _gist(output: str) -> str:
    lines = [line[:_ERROR_WIDTH] for line in output.splitlines() if line.strip()]
    return "\n".join(lines[:2] + lines[2:][-_ERROR_LINES:]).removeprefix("error: ")
