"""From requirements to an archive, with the real uv and indexes on loopback."""

import json
import shutil
import subprocess
from dataclasses import replace
from zipfile import ZipFile

import pytest
from uv import find_uv_bin

from fleet.errors import FleetError, UsageError
from fleet.packages import Lock, fetch, find_requirements, provides, resolve
from fleet.packages.uv import cache_folder
from tests.support import packages
from tests.support.egg_projects import write
from tests.support.index import sha256, source_tree, wheel
from tests.support.packages import (
    ACME,
    ALPINE,
    BARE,
    BOUND,
    FOR_POETRY,
    HERE,
    LINUX,
    MAC,
    PASSWORD,
    PROJECT,
    TAGS,
    USER,
    UV_INDEX,
    contents,
    git,
    installed,
    locked,
    signed,
)

folder, private = packages.folder, packages.private  # Fixtures.


def test_each_kind_of_host_gets_its_own_wheels(folder, index):
    for tag in (*TAGS.values(), "cp312-cp312-manylinux_2_34_aarch64"):
        index.add("fast", tag=tag, needs=["backport; python_version < '3.11'"])
    for name in ("backport", "apple", "modern"):
        index.add(name)
    index.add("modern", "2", python=">=3.12")
    lock = locked(folder, "fast\nmodern\napple; sys_platform == 'darwin'", TAGS)
    assert lock.versions == {"apple": "1", "backport": "1", "fast": "1", "modern": "1, 2"}
    assert installed(lock, LINUX) == {"fast-1", "modern-2"}
    assert installed(lock, ALPINE) == {"fast-1", "modern-1", "backport-1"}
    assert installed(lock, MAC) == {"fast-1", "modern-2", "apple-1"}
    for platform, tag in TAGS.items():
        assert tag in contents(lock, platform)["fast/__init__.py"]
    assert len({lock.set_id(platform) for platform in TAGS}) == 3
    with pytest.raises(FleetError, match=r"can't bring packages for pypy 3\.12\.4 on Linux"):
        locked(folder, "fast", [replace(LINUX, implementation="pypy")])


def test_the_archive_is_the_same_each_time_and_tells_nothing_of_this_machine(folder, index):
    scripts = "[console_scripts]\ntool = tool:main\n"
    index.add("tool", files={"tool/driver.sh": "", "tool-1.dist-info/entry_points.txt": scripts})
    lock = locked(folder, "tool", [HERE])
    first = (file := fetch(lock, HERE)).read_bytes()
    with ZipFile(file) as archive:
        assert archive.getinfo("tool/driver.sh").external_attr >> 16 == 0o100755
        assert archive.read("bin/tool").startswith(b"#!python\n")
    assert "127.0.0.1" not in str(contents(lock, HERE))
    assert (provides(file, "tool"), provides(file, "too")) == (True, False)
    file.unlink()
    assert fetch(lock, HERE).read_bytes() == first


def test_nothing_is_pruned_and_a_comment_swallows_nothing(folder, index):
    index.add("scrapy", "2.19", needs=["aiohttp", "boto3; extra == 's3'"])
    index.add("plugin", needs=["scrapy", "aiohttp"])
    for name in ("aiohttp", "boto3", "after", "unused"):
        index.add(name)
    index.add("after", "2")
    index.add("scrapy-redis", "0.9.1")
    files = {
        "requirements.txt": "\ufeffScrapy[s3]  # C:\\\r\n-r more/base.txt\r\nscrapy_redis\r\n",
        "more/base.txt": "# C:\\\nafter\n-c limits.txt\nplugin \\\n >=1\n-r ../requirements.txt",
        "more/limits.txt": "after<2\nunused==1".encode("utf-16"),
    }
    expected = {"scrapy-2.19", "aiohttp-1", "boto3-1", "after-1", "plugin-1", "scrapy_redis-0.9.1"}
    assert installed(locked(folder, files)) == expected


def test_hashes_are_checked(folder, index):
    scrapy, plugin = index.add("scrapy", "2.13"), index.add("plugin", needs=["scrapy"])
    index.add("plugin", needs=["scrapy"], tag=TAGS[LINUX])  # It is better, but has no hash.
    text = f"--require-hashes\nplugin==1 \\\n  --hash=sha256:{sha256(plugin)}\n"
    assert installed(locked(folder, text)) == {"plugin-1", "scrapy-2.13"}
    lock = locked(folder, f"{text}scrapy==2.13 --hash=sha256:{sha256(scrapy)}")
    assert "py3-none-any" in contents(lock)["plugin/__init__.py"]
    with pytest.raises(FleetError, match=r"No file of scrapy 2\.13 .* has a hash"):
        locked(folder, f"{text}scrapy==2.13 --hash=sha256:{'0' * 64}")
    shutil.rmtree(cache_folder().parents[1])
    index.add("scrapy", "2.13", files={"tampered.py": ""})
    with pytest.raises(FleetError, match="Hash mismatch"):
        fetch(lock, LINUX)


def test_versions_stay_until_they_are_upgraded(folder, index):
    index.add("a"), index.add("b")
    first = locked(folder, "a")
    fetch(first, LINUX)
    index.add("a", "2")
    index.asked.clear()
    moved = shutil.copytree(folder, folder.with_name("elsewhere"))
    write(moved, {"requirements.txt": "# Needed.\na\n", "spider.py": ""})
    assert (
        resolve(find_requirements(moved), map(pytest.fail, ["It asked the hosts."]), first) is first
    )
    fetch(first, LINUX)
    assert index.asked == []
    assert locked(folder, "a>=1", previous=first).digest == first.digest
    assert locked(folder, "a\nb", previous=first).versions == {"a": "1", "b": "1"}
    upgraded = locked(folder, "a", previous=first, upgrade=True)
    assert upgraded.versions == {"a": "2"}
    assert upgraded.digest != first.digest


def test_a_new_kind_of_host_gets_the_same_versions_without_the_project(folder, index):
    for platform in (LINUX, ALPINE):
        index.add("fast", tag=TAGS[platform], needs=["backport; python_version < '3.11'"])
    index.add("backport"), index.add("lib", "9")
    source_tree(folder / "lib", "lib", needs=["fast"])
    lock = locked(folder, "-e ./lib")
    digest = lock.digest
    index.add("fast", "2")
    shutil.rmtree(folder)
    assert installed(lock, ALPINE) == {"fast-1", "backport-1", "lib-1"}
    with pytest.raises(FleetError, match=r"(?s)macOS arm64.*fast.*deploy --upgrade"):
        fetch(lock, MAC)
    index.add("backport", "2")
    shutil.rmtree(cache_folder())
    assert installed(Lock.from_json(lock.to_json()), ALPINE) == {"fast-1", "backport-1", "lib-1"}
    assert (lock.digest, lock.versions["backport"]) == (digest, "1")


def test_no_index_stands_in_for_a_folder_that_this_machine_lacks(folder, index):
    file = wheel(folder / "wheels", "acme")
    index.add("helper"), index.add("acme", "9")
    lock = locked(folder, "-f wheels\nacme")
    for_macs = locked(folder, "-f wheels\nhelper\nacme; sys_platform == 'darwin'")
    by_path = locked(folder, str(file))
    assert (lock.versions, by_path.wheels) == ({"acme": "1"}, {})
    shutil.rmtree(folder)
    index.add("acme")
    for platform in (LINUX, MAC):
        with pytest.raises(FleetError, match=r"has acme from the file .* this machine lacks"):
            fetch(lock, platform)
    assert installed(for_macs, ALPINE) == {"helper-1"}
    with pytest.raises(FleetError, match=r"also need acme, and this machine lacks .*/wheels"):
        fetch(for_macs, MAC)


def test_what_is_too_old_for_workers_is_refused(folder, index):
    index.add("scrapy", "2.10.1"), index.add("plugin", needs=["scrapy<2.11"])
    with pytest.raises(UsageError, match=r"leads to Scrapy 2\.10\.1, and fleet needs 2\.11"):
        locked(folder, "plugin")
    index.add("scrapy-redis", "0.7.3")
    with pytest.raises(UsageError, match=r"scrapy-redis 0\.7\.3.* Require scrapy-redis>=0\.9\.1"):
        locked(folder, "scrapy_redis")


def test_only_pure_python_is_built(folder, index):
    index.add_source("pure")
    index.add_source("native", tag=str(HERE.wheel_tags[0]))
    assert installed(locked(folder, "pure")) == {"pure-1"}
    lock = locked(folder, "native", [HERE, MAC])
    for platform in (HERE, MAC):
        with pytest.raises(FleetError, match=r"not pure Python.*--find-links") as raised:
            fetch(lock, platform)
        assert f"native 1 has no wheel for {platform}" in str(raised.value)
    source_tree(folder / "lib", "lib", tag=str(HERE.wheel_tags[0]))
    with pytest.raises(FleetError, match=r"lib in .* has no wheel for .* not pure Python"):
        locked(folder, "./lib", [HERE])


@pytest.mark.slow
def test_local_packages_are_built_in_a_copy_and_watched(folder, index):
    index.add("needed")
    source_tree(folder, "shop", needs=["needed"])
    source_tree(folder / "lib", "lib", needs=["found; extra == 'more'"])
    wheel(folder / "vendor", "named"), wheel(folder.parent / "wheels", "found")
    text = "-f ../wheels\n-e .\n-e lib/[more]\nvendor/named-1-py3-none-any.whl; os_name == 'posix'"
    first = locked(folder, text)
    assert installed(first) == {"needed-1", "lib-1", "named-1", "found-1"}
    assert not list(folder.rglob("litter"))
    write(folder, {"spider.py": ""})
    assert resolve(find_requirements(folder), [LINUX], first) is first
    source_tree(folder / "lib", "lib", files={"new.py": ""})
    second = locked(folder, text, previous=first)
    assert "new.py" in contents(second)
    assert second.versions["lib"] != first.versions["lib"]


@pytest.mark.slow
def test_a_branch_stays_at_its_commit(folder, index, tmp_path):
    repository = source_tree(tmp_path / "repository", "forked")
    git(repository, "init -qb main", "add .", "commit -qm one")
    index.add("other")
    text = f"git+{repository.as_uri()}@main#egg=forked\n"
    first = locked(folder, text)
    source_tree(repository, "forked", files={"new.py": ""})
    git(repository, "commit -qam two")
    second = locked(folder, text + "other", previous=first)
    assert second.versions["forked"] == first.versions["forked"]
    assert "forked/__init__.py" in contents(second)
    assert "new.py" in contents(locked(folder, text, previous=first, upgrade=True))


# Locks


@pytest.mark.parametrize("file", ["uv.lock", "pylock.toml"])
def test_a_lock_of_uv_is_followed_exactly(folder, index, file):
    for platform in (LINUX, ALPINE):
        index.add("fast", tag=TAGS[platform], needs=["backport; python_version < '3.11'"])
    index.add("backport"), index.add("pytest"), index.add("client", needs=["fast"])
    source_tree(folder / "lib", "lib")
    text = PROJECT.format(["fast", "lib"]) + "[dependency-groups]\ndev = ['pytest']\n"
    write(folder, {"pyproject.toml": text + "[tool.uv.sources]\nlib.path = 'lib'"})
    command = ["lock"] if file == "uv.lock" else ["export", "--no-dev", "-o", file]
    subprocess.run([find_uv_bin(), *command, "-q", "--no-python-downloads"], cwd=folder, check=True)
    if file != "uv.lock":
        (folder / "uv.lock").unlink()
    index.add("fast", "2")
    lock = locked(folder, "fast==2", upgrade=True, extra=["client"])
    assert installed(lock) == {"fast-1", "lib-1", "client-1"}
    with pytest.raises(FleetError, match=r"fast has no wheel for Python 3\.13\.1 on macOS"):
        locked(folder, {}, [MAC])
    with pytest.raises(UsageError, match=r"out of date, as it does not have fast>=2"):
        locked(folder, {"pyproject.toml": PROJECT.format(["fast>=2"])})
    shutil.rmtree(folder)
    assert installed(lock, ALPINE) == {"fast-1", "backport-1", "lib-1", "client-1"}


@pytest.mark.slow
def test_a_lock_with_a_private_index_is_fetched_with_netrc(folder, private, monkeypatch):
    text = ACME + UV_INDEX.replace("URL", private.url) + BOUND
    netrc = f"machine 127.0.0.1 login {USER} password {PASSWORD}"
    write(folder, {"pyproject.toml": text, "../netrc": netrc})
    monkeypatch.setenv("NETRC", str(folder.parent / "netrc"))
    subprocess.run([find_uv_bin(), "lock", "-qn", "--no-python-downloads"], cwd=folder, check=True)
    lock = locked(folder, {})
    shutil.rmtree(folder)
    assert installed(lock, MAC) == {"acme_internal-1", "helper-1"}


@pytest.mark.slow
def test_a_workspaces_lock_is_found_from_its_member(folder, index):
    index.add("a"), index.add("of-the-root")
    root = PROJECT.replace("shop", "root").format(["of-the-root"])
    files = {"pyproject.toml": root + "[tool.uv.workspace]\nmembers = ['shop']"}
    write(folder, files | {"shop/pyproject.toml": PROJECT.format(["a"])})
    subprocess.run([find_uv_bin(), "lock", "-q", "--no-python-downloads"], cwd=folder, check=True)
    index.add("a", "2")
    assert locked(folder / "shop", {}).versions == {"a": "1"}


def test_poetrys_lock_is_followed_exactly(folder, index, private, monkeypatch):
    index.add("helper", "2")
    for name, value in FOR_POETRY.items():
        monkeypatch.setenv(name, value)
    lock = f"""
        [[package]]
        name = "acme-internal"
        version = "1"
        groups = ["main"]
        files = [{{ hash = "sha256:{sha256(next(private.folder.iterdir()))}" }}]
        source = {{ type = "legacy", url = "{private.url}", reference = "corp" }}
        [[package]]
        name = "helper"
        version = "1"
        groups = ["main", "dev"]
        markers = {{ main = "sys_platform == 'linux'" }}
        [[package]]
        name = "pytest"
        version = "1"
        groups = ["dev"]
    """
    table = "[tool.poetry.dependencies]\npython = '^3.10'\nacme_internal = '^1'\n"
    result = locked(folder, {"pyproject.toml": table, "poetry.lock": lock})
    assert installed(result) == {"acme_internal-1", "helper-1"}
    assert installed(result, MAC) == {"acme_internal-1"}
    assert not [path for path in index.asked if "acme" in path]
    with pytest.raises(UsageError, match=r"does not have added\. Run `poetry lock`"):
        locked(folder, {"pyproject.toml": table + "added = '*'"})
    with pytest.raises(UsageError, match="poetry export -o requirements"):
        locked(folder, {"poetry.lock": lock.replace("groups", "category")})


@pytest.mark.slow
def test_pipenvs_lock_is_followed_exactly(folder, index, private, monkeypatch):
    index.add("helper", "2")
    source_tree(folder / "lib", "lib")
    monkeypatch.setenv("KEY", PASSWORD)
    corp = {"name": "corp", "url": signed(private.url, f"{USER}:$KEY")}
    lock = {
        "_meta": {"sources": [{"name": "pypi", "url": "https://pypi.org/simple"}, corp]},
        "default": {
            "acme-internal": {"version": "==1", "index": "corp"},
            "helper": {"version": "==1", "index": "pypi", "markers": "python_version >= '3'"},
            "lib": {"path": "./lib", "editable": True},
        },
        "develop": {"pytest": {"version": "==1"}},
    }
    files = {"Pipfile": "[packages]\nacme-internal = '*'", "Pipfile.lock": json.dumps(lock)}
    assert installed(locked(folder, files)) == {"acme_internal-1", "helper-1", "lib-1"}
    assert not [path for path in index.asked if "acme" in path]


def test_fleets_own_requirements_need_no_project(index):
    index.add("client")
    assert installed(resolve(None, [LINUX], extra=["client"])) == {"client-1"}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"pyproject.toml": "tool.poetry.dependencies.a = '^1'"}, "Run `poetry lock`"),
        ({"Pipfile": "packages.a = '*'"}, "Run `pipenv lock`"),
        ({"pyproject.toml": ACME, "pdm.lock": ""}, "Run `pdm export"),
        ({"pyproject.toml": ACME + "[[tool.pdm.source]]\nname = 'corp'"}, "Give it a url"),
        (BARE | {"pyproject.toml": "tool.uv.sources.acme_internal.path = '..'"}, "another source"),
        ({"pyproject.toml": "project.dependencies = 'a'"}, "must be a list"),
        ({"pyproject.toml": "[project"}, "not valid TOML"),
        ({"pyproject.toml": ACME, "uv.lock": "<<<<<<< HEAD"}, "Run `uv lock`"),
        ({"pylock.toml": "packages = [1]"}, "not a valid lock"),
        ({"Pipfile": "packages.a = '*'", "Pipfile.lock": "{"}, "not in its tool's format"),
        ({"requirements.txt": "scrapy=2.12"}, r"(?s)mistake: [^-]*scrapy=2\.12.*Correct that"),
        ({"requirements.txt": "<<<<<<< HEAD"}, "mistake: Unexpected '<'"),
        ({"requirements.txt": "six @ file:///croot/six/work"}, "mistake: .*/croot/six/work"),
        ({"requirements.txt": "-r absent.txt"}, "absent.txt: No such file"),
    ],
)
def test_what_would_be_misread_is_refused(folder, index, files, message):
    with pytest.raises(UsageError, match=message):
        locked(folder, files)
    assert index.asked == []


def test_a_project_may_list_nothing_or_what_does_not_exist(folder):
    files = {"requirements.txt": "# None yet.\n", "pyproject.toml": "[tool.ruff]", "Pipfile": ""}
    assert find_requirements(write(folder, files)) is None
    with pytest.raises(FleetError, match="absent was not found"):
        locked(folder, "absent")
