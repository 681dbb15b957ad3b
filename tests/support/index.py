"""A package index on loopback, which serves the packages that a test makes."""

import base64
import hashlib
import io
import os
import tarfile
from importlib import metadata
from zipfile import ZipFile, ZipInfo

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.web import Reply, WebServer

# It needs nothing from an index, and leaves a file behind, as setuptools does.
_BACKEND = """
import glob, os, shutil
def build_wheel(to, *args, **kwargs):
    open("litter", "w").close()
    return os.path.basename(shutil.copy(glob.glob("*.whl")[0], to))
"""


def wheel(folder, name, version="1", *, needs=(), files=None, tag="py3-none-any", python=None):
    """Without `files`, it has one module, which knows its VERSION and TAG."""
    stem = f"{name.replace('-', '_')}-{version}"
    if files is None:
        files = {f"{name.replace('-', '_')}/__init__.py": f"VERSION = {version!r}\nTAG = {tag!r}\n"}
    extras = {need.split("extra == ")[1].strip("'\"") for need in needs if "extra == " in need}
    fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    fields += [f"Requires-Python: {python}"] * bool(python)
    fields += [f"Provides-Extra: {extra}" for extra in extras]
    fields += [f"Requires-Dist: {need}" for need in needs]
    files = files | {
        f"{stem}.dist-info/METADATA": "\n".join([*fields, ""]),
        f"{stem}.dist-info/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    return _write_wheel(folder / f"{stem}-{tag}.whl", files)


def _write_wheel(file, files):
    record = "-".join(file.name.split("-")[:2]) + ".dist-info/RECORD"
    files = files | {record: "".join(f"{path},,\n" for path in [*files, record])}
    file.parent.mkdir(parents=True, exist_ok=True)
    with ZipFile(file, "w") as archive:
        for path, content in files.items():
            member = ZipInfo(path)
            member.external_attr = (0o100755 if path.endswith(".sh") else 0o100644) << 16
            archive.writestr(member, content)
    return file


def source_tree(folder, name, version="1", **options):
    """A folder that builds into the wheel that these arguments describe."""
    wheel(folder, name, version, **options)
    (folder / "backend.py").write_text(_BACKEND)
    (folder / "pyproject.toml").write_text(
        "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n"
    )
    return folder


def sha256(file):
    return hashlib.sha256(file.read_bytes()).hexdigest()


class Index:
    """With a `login`, as in "user:password", it answers nobody else. `asked` has every path."""

    def __init__(self, folder, login=None):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.login, self.asked = folder, login, []
        self._server = WebServer(self._respond)
        self.url = f"{self._server.url}/simple"
        self.close = self._server.close

    def add(self, name, version="1", **options):
        return wheel(self.folder, name, version, **options)

    def add_source(self, name, version="1", **options):
        """An sdist, which builds into the wheel that these arguments describe."""
        stem = f"{name.replace('-', '_')}-{version}"
        tree = source_tree(self.folder / "trees" / stem, name, version, **options)
        with tarfile.open(self.folder / f"{stem}.tar.gz", "w:gz") as archive:
            archive.add(tree, stem)
        return self.folder / f"{stem}.tar.gz"

    def add_installed(self, name):
        """A real package of this environment, with all that it needs."""
        found = metadata.distribution(name)
        stem = f"{canonicalize_name(name).replace('-', '_')}-{found.version}"
        tag = found.read_text("WHEEL").split("Tag: ")[-1].split()[0]
        if (file := self.folder / f"{stem}-{tag}.whl").exists():
            return
        files = {}
        for path in found.files:
            top, _, rest = str(path).partition("/")
            if top != ".." and path.suffix != ".pyc" and path.name != "RECORD":
                place = f"{stem}.dist-info/{rest}" if top.endswith(".dist-info") else str(path)
                files[place] = path.read_binary()
        _write_wheel(file, files)
        for need in map(Requirement, found.requires or ()):
            if not need.marker or need.marker.evaluate({"extra": ""}):
                self.add_installed(need.name)

    def link(self, file):
        return f"{self._server.url}/files/{file.name}"

    def _respond(self, request):
        self.asked.append(request.path)
        expected = self.login and f"Basic {base64.b64encode(self.login.encode()).decode()}"
        if expected and request.headers.get("Authorization") != expected:
            return Reply(status=401)
        kind, _, name = request.path.strip("/").partition("/")
        if kind == "files" and (self.folder / name).is_file():
            return Reply((self.folder / name).read_bytes(), headers={})
        page = io.StringIO()
        for file in self.folder.glob(f"{name.replace('-', '_')}-*"):
            page.write(f'<a href="/files/{file.name}#sha256={sha256(file)}">{file.name}</a>')
        return Reply(page.getvalue(), status=200 if page.tell() else 404)


def use_only(index, monkeypatch, home):
    """Make it the public index, on a machine with no other configuration and empty caches."""
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("UV_DEFAULT_INDEX", index.url)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    for name in ("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_CONFIG_DIRS"):
        monkeypatch.setenv(name, str(home / name.lower()))
