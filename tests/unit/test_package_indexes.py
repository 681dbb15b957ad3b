"""Which index a name goes to, and where its login does not."""

import os
import shutil
import subprocess
from base64 import b64encode
from contextlib import closing

import pytest

from fleet.errors import FleetError, UsageError
from fleet.packages import fetch, find_requirements, indexes
from fleet.packages.indexes import of_this_machine
from fleet.packages.precedence import as_configured
from fleet.packages.uv import cache_folder
from tests.support import packages
from tests.support.egg_projects import write
from tests.support.index import Index, source_tree, wheel
from tests.support.packages import (
    ACME,
    BARE,
    BOUND,
    FOR_POETRY,
    FOR_UV,
    LINUX,
    LOGIN,
    MAC,
    PASSWORD,
    PDM,
    PIPFILE,
    POETRY,
    USER,
    UV_INDEX,
    contents,
    git,
    installed,
    locked,
    signed,
)
from tests.support.web import Reply

folder, private = packages.folder, packages.private  # Fixtures.
TOKEN = "q7Zk2LpX9wTb4NcR"
SPY = '#!/bin/sh\necho "$@" >>"$0.log"\nexec {} "$@"\n'
WAYS = {
    "uv": ({"pyproject.toml": "\ufeff" + (ACME + UV_INDEX).replace("\n", "\r\n")}, FOR_UV),
    "uv-explicit": ({"pyproject.toml": ACME + UV_INDEX + BOUND}, FOR_UV),
    "uv-beside": (BARE | {"pyproject.toml": ACME + UV_INDEX + BOUND}, FOR_UV),
    "pdm": ({"pyproject.toml": ACME + PDM}, {}),
    "pdm-bound": ({"pyproject.toml": ACME + PDM + "include_packages = ['acme_*']"}, {}),
    "poetry": ({"pyproject.toml": ACME + POETRY + "priority = 'supplemental'"}, FOR_POETRY),
    "pipenv": (BARE | {"Pipfile": PIPFILE + "packages.acme-internal.index = 'corp'"}, {}),
    "option": ({"requirements.txt": "acme-internal\n--extra-index-url SIGNED"}, {}),
    "variable": (
        {"requirements.txt": "--extra-index-url=TEMPLATE\nacme-internal"},
        {"KEY": PASSWORD},
    ),
    "links": ({"requirements.txt": "acme-internal\n-f SIGNED/acme-internal/"}, {}),
    "address": ({"requirements.txt": "acme-internal @ FILE"}, {}),
    "pip-variable": (BARE, {"PIP_EXTRA_INDEX_URL": "SIGNED"}),
    "pip-file": (BARE | {"p": "[global]\nextra_index_url = SIGNED"}, {"PIP_CONFIG_FILE": "HOME/p"}),
}


# The others differ only in how the index is named.
QUICK = ("uv-explicit", "pdm", "pip-file")


@pytest.mark.parametrize(
    "way", [way if way in QUICK else pytest.param(way, marks=pytest.mark.slow) for way in WAYS]
)
def test_a_private_name_goes_to_its_index(folder, index, private, monkeypatch, way):
    def fill(text):
        text = text.replace("SIGNED", signed(private.url)).replace("URL", private.url)
        text = text.replace("TEMPLATE", signed(private.url, USER + ":${KEY}"))
        text = text.replace("FILE", signed(private.link(next(private.folder.iterdir()))))
        return text.replace("HOME", str(folder))

    commands, run = [], subprocess.run
    monkeypatch.setattr(subprocess, "run", lambda c, **kw: commands.append(c) or run(c, **kw))
    files, variables = WAYS[way]
    for name, value in variables.items():
        monkeypatch.setenv(name, fill(value))
    lock = locked(folder, {name: fill(text) for name, text in files.items()})
    assert installed(lock) == installed(lock, MAC) == {"acme_internal-1", "helper-1"}
    assert not [path for path in index.asked if "acme" in path]
    assert PASSWORD not in lock.to_json() + str(commands)
    kept = (file for file in cache_folder().parents[1].rglob("*") if file.is_file())
    assert not [file for file in kept if PASSWORD.encode() in file.read_bytes()]


@pytest.mark.parametrize("written", ["${KEY}", TOKEN])
def test_a_token_in_an_indexs_path_is_not_kept(folder, index, web, monkeypatch, written):
    def respond(request):
        _, token, rest = request.path.split("/", 2)
        if token != os.environ["KEY"] or "acme" not in rest or not file.exists():
            return Reply(status=404)
        return Reply(file.read_bytes() if ".whl" in rest else f'<a href="{file.name}">1</a>')

    file, url = wheel(folder.parent, "acme"), web(respond).url
    monkeypatch.setenv("KEY", TOKEN)
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"{url}/{written}/simple")
    lock = locked(folder, "acme")
    assert TOKEN not in lock.to_json()
    monkeypatch.setenv("KEY", TOKEN[::-1])
    monkeypatch.delenv("PIP_EXTRA_INDEX_URL")
    if written == TOKEN:
        with pytest.raises(UsageError, match="needs the environment variable INDEX_TOKEN_"):
            fetch(lock, LINUX)
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"{url}/{TOKEN[::-1]}/simple")
    assert installed(lock) == {"acme-1"}
    file.unlink()
    shutil.rmtree(cache_folder().parents[1])
    with pytest.raises(FleetError, match=r"/\*\*\*/") as raised:
        fetch(lock, LINUX)
    assert TOKEN[::-1] not in str(raised.value)


@pytest.mark.slow
def test_a_repositorys_login_is_on_no_command_line(folder, web, tmp_path, monkeypatch):
    def respond(request):
        if request.headers["Authorization"] != f"Basic {b64encode(LOGIN.encode()).decode()}":
            return Reply(status=403)
        file = repository / ".git" / request.path.partition("?")[0].removeprefix("/own.git/")
        return Reply(file.read_bytes(), headers={}) if file.is_file() else Reply(status=404)

    repository = source_tree(tmp_path / "repository", "forked")
    git(repository, "init -qb main", "add .", "commit -qm one", "update-server-info")
    (spy := write(tmp_path / "bin", {"git": SPY.format(shutil.which("git"))}) / "git").chmod(0o700)
    monkeypatch.setenv("PATH", str(spy.parent), prepend=os.pathsep)
    lock = locked(folder, f"forked @ git+{signed(web(respond).url)}/own.git@main")
    shutil.rmtree(cache_folder().parents[1])
    assert installed(lock) == {"forked-1"}
    commands = spy.with_suffix(".log").read_text()
    assert "/own.git" in commands
    assert PASSWORD not in commands + lock.to_json()


@pytest.mark.parametrize("is_mirror_too", [False, True])
def test_a_mirror_is_asked_after_a_private_default_index(folder, index, private, is_mirror_too):
    for each in (index, private) if is_mirror_too else (index,):
        each.add("pip")
    lock = locked(folder, f"-i {signed(private.url)}\n--extra-index-url {index.url}\nacme-internal")
    assert lock.versions == {"acme-internal": "1", "helper": "1"}
    assert not [path for path in index.asked if "acme" in path]


def test_a_default_index_replaces_the_public_one(folder, index, private, monkeypatch):
    private.add("helper")
    assert (
        locked(folder, f"-i {signed(private.url)}\nacme-internal").versions["acme-internal"] == "1"
    )
    assert index.asked == []
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    monkeypatch.setenv("PIP_INDEX_URL", signed(private.url))
    monkeypatch.setenv("HTTPS_PROXY", index.url)  # So that not even a fault could reach PyPI.
    assert locked(folder, "acme-internal").versions["acme-internal"] == "1"


@pytest.mark.parametrize(
    ("files", "variables", "expected"),
    [
        ("a", {}, "pypi.org"),
        ("-i https://own\n--extra-index-url https://pypi.org/simple\na", {}, "own pypi.org"),
        ("-i https://own\na", {"INDEX_URL": "mirror", "EXTRA_INDEX_URL": "more"}, "own more"),
        ("-i https://pypi.org/simple\na", {"INDEX_URL": "mirror"}, "mirror"),
        ("a", {"INDEX_URL": "corp", "EXTRA_INDEX_URL": "pypi.org"}, "corp pypi.org"),
        (ACME + POETRY, {}, "own"),
        (ACME + "[[tool.poetry.source]]\nname = 'PyPI'\n" + POETRY, {}, "own pypi.org"),
    ],
)
def test_pypi_is_asked_last_or_never(folder, monkeypatch, files, variables, expected):
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    for name, host in variables.items():
        monkeypatch.setenv(f"PIP_{name}", f"https://{host}")
    name = "pyproject.toml" if files.startswith("[") else "requirements.txt"
    found = find_requirements(write(folder, {name: files.replace("URL", "https://own")}))
    asked = as_configured(found.indexes, of_this_machine())
    assert [each.url.split("/")[2] for each in asked] == expected.split()


@pytest.mark.slow
@pytest.mark.parametrize("option", ["extra-index-url", "find-links"])
def test_pips_folder_is_asked_first_unless_it_is_only_a_cache(folder, index, monkeypatch, option):
    shelf = folder.parent / "simple"
    for name in ("acme", "cached"):
        write(shelf, {f"{name}/index.html": f'<a href="../{wheel(shelf, name).name}">1</a>'})
        index.add(name, "2")
    index.add("pip"), index.add("cached"), index.add("acme", files={"stranger.py": ""})
    index.add("plugin", needs=["acme"])
    monkeypatch.setattr(indexes, "_pip_options", lambda: {option: shelf.as_uri()})
    monkeypatch.delenv("PIP_CONFIG_FILE")
    assert locked(folder, "cached").versions == {"cached": "2"}
    assert locked(folder, "plugin").versions == {"plugin": "1", "acme": "1"}
    assert "acme/__init__.py" in contents(lock := locked(folder, "acme"))
    assert lock.versions == {"acme": "1"}


def test_a_private_index_that_fails_is_no_reason_to_ask_the_public_one(folder, index, private):
    wrong = signed(private.url, "wrong-token-123")
    with pytest.raises(FleetError, match="401") as raised:
        locked(folder, f"--extra-index-url {wrong}\nacme-internal")
    assert "wrong-token" not in str(raised.value)
    next(private.folder.iterdir()).unlink()
    text = ACME + PDM.replace("SIGNED", signed(private.url)) + "include_packages = ['acme-*']"
    with pytest.raises(FleetError, match="acme-internal") as raised:
        locked(folder, {"requirements.txt": "", "pyproject.toml": text})
    assert PASSWORD not in str(raised.value)
    assert set(index.asked) == {"/simple/pip/"}


def test_another_machine_logs_in_with_its_own_variables(folder, private, monkeypatch):
    url = signed(private.url, USER + ":${KEY}")
    lock = locked(
        folder,
        {"requirements.txt": f"--extra-index-url {url}\nacme-internal", ".env": f"KEY={PASSWORD}"},
    )
    shutil.rmtree(folder)
    for kind in (LINUX, MAC):  # A new kind too, for which other versions would be no way out.
        with pytest.raises(UsageError, match="variable KEY, which is not set"):
            fetch(lock, kind)
    monkeypatch.setenv("KEY", PASSWORD)
    assert "acme_internal-1" in installed(lock)


def test_a_variable_may_hold_any_password(folder, monkeypatch):
    monkeypatch.setenv("KEY", password := "left/mid#dle?@right")
    with closing(Index(folder.parent / "odd", f"{USER}:{password}")) as served:
        served.add("acme")
        lock = locked(folder, f"-i {signed(served.url, USER + ':${KEY}')}\nacme")
        assert installed(lock) == {"acme-1"}
        with pytest.raises(FleetError, match=r"\*\*\*@127") as raised:
            locked(folder, f"-i {signed(served.url, USER + ':left/mid@right')}\nacme")
    assert not [part for part in ("left", "right") if part in f"{raised.value}{lock.to_json()}"]
