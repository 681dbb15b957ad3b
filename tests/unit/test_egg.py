import json
import os
import subprocess
import sys
from importlib import metadata

import pytest
from packaging.requirements import Requirement

from fleet.egg import adopt_egg, archive, build_egg, outside_modules, rewrap, with_deployment
from fleet.egg.archive import BUNDLED, bundled_packages
from fleet.errors import UsageError
from fleet.inventory import Project
from tests.support.egg_projects import BASIC, CODE, build, extras, manifest, members, write, zipped

UNDER_SRC = dict.fromkeys(CODE) | {"src/shop/settings.py": ""}
READY_MADE = {
    "EGG-INFO/entry_points.txt": "[scrapy]\nsettings = shop.settings\n",
    "shop/settings.py": "",
}


def test_the_same_files_give_the_same_egg(tmp_path):
    first = build(tmp_path / "one")
    other = write(tmp_path / "with spaces [é]", BASIC)
    os.utime(other / "shop/settings.py", (0, 0))
    (other / "shop/settings.py").chmod(0o700)
    assert build_egg(Project("shop", other)) == first
    assert build(other, {"shop/settings.py": "A = 1"}).digest != first.digest


def test_scrapyd_accepts_the_egg(tmp_path):
    egg = tmp_path / "1700000000-abc.egg"
    egg.write_bytes(with_deployment(build(tmp_path / "p").data, {}))
    script = (
        "import os, sys; from scrapyd.runner import activate_egg; activate_egg(sys.argv[1]);"
        "print(os.environ['SCRAPY_SETTINGS_MODULE'])"
    )
    assert subprocess.check_output([sys.executable, "-c", script, egg]) == b"_fleet_entry\n"


def test_building_imports_no_scrapy_and_leaves_nothing(tmp_path):
    before = set(write(tmp_path, BASIC).rglob("*"))
    script = (
        "import pathlib, sys; from fleet import egg, inventory;"
        "egg.build_egg(inventory.Project('shop', pathlib.Path(sys.argv[1])));"
        "print({'scrapy', 'shop', 'fleet.worker'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path]) == b"set()\n"
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("runtime", [True, False])
def test_worker_code_ships_under_a_private_name(tmp_path, monkeypatch, runtime):
    paths = ["worker/entry.py", "worker/runtime/a.py", "store/lua/b.lua", "store/c.pyc", "cli.py"]
    paths.append("redaction.py")
    monkeypatch.setattr(archive, "_FLEET_PACKAGE", write(tmp_path / "f", dict.fromkeys(paths, "")))
    for name in ("_worker_code", "_wrapper"):
        monkeypatch.setattr(archive, name, getattr(archive, name).__wrapped__)
    egg = build(tmp_path / "p", runtime=runtime)
    names = members(egg.data).keys() - bundled_packages().keys()
    assert {name for name in names if name.startswith("_fleet")} == {
        *("_fleet_entry.py", "_fleet/__init__.py", "_fleet/manifest.json"),
        *("_fleet/redaction.py", "_fleet/store/lua/b.lua"),
        *(["_fleet/worker/runtime/a.py"] if runtime else []),
    }
    assert manifest(egg) == {
        "format": 1,
        "settings": "shop.settings",
        "paths": ["."],
        "runtime": runtime,
        "bundled": BUNDLED,
    }


@pytest.mark.parametrize("module", BUNDLED)
def test_a_bundled_package_has_its_licence_and_what_it_needs(tmp_path, module):
    files = members(build(tmp_path).data)
    names = {p.rpartition("/")[2] for p in files if p.startswith(f"_fleet/bundled/{module}/")}
    assert {"LICENSE", "METADATA"} <= {name for name in names if not name.endswith(".py")}
    assert not [name for name in names if name.endswith(".pyc") or name in {"RECORD", "INSTALLER"}]
    oldest_host = {"python_version": "3.10", "python_full_version": "3.10.0", "extra": ""}
    for need in map(Requirement, metadata.requires(module) or ()):
        if need.name != "scrapy" and (not need.marker or need.marker.evaluate(oldest_host)):
            assert BUNDLED[need.name.replace("-", "_")] in need.specifier


def test_another_fleets_egg_has_the_same_digest_and_is_wrapped_anew(tmp_path, monkeypatch):
    files = {"shop/data.txt": "é"}
    todays = build(tmp_path, files, runtime=False)
    with monkeypatch.context() as other_fleet:
        wrapper = zipped(tmp_path / "w.egg", {"_fleet/gone.py": "", "_fleet_entry.py": "old"})
        other_fleet.setattr(archive, "_wrapper", lambda runtime: wrapper.read_bytes())
        other_fleet.setattr(archive, "BUNDLED", {})
        others = build(tmp_path, files, runtime=False)
    assert others.digest == todays.digest and others.data != todays.data
    assert rewrap(others.data) == todays.data


def test_a_deployment_is_appended(tmp_path):
    egg = build(tmp_path)
    uploaded = members(with_deployment(egg.data, {"redis": "é"}))
    assert json.loads(uploaded.pop("_fleet/deployment.json")) == {"redis": "é"}
    assert uploaded == members(egg.data)


@pytest.mark.parametrize(
    "cfg",
    [
        "\ufeff[settings]\r\ndefault = shop.settings\r\n[deploy:北京]\r\npassword = 5%\r\n",
        "# 配置\n[settings]\ndefault = shop.settings\n".encode("gbk"),
        "[settings]\ndefault = shop.settings\n".encode("utf-16"),
        "[settings]\ndefault = other.settings\nshop = shop.settings\n",
    ],
)
def test_forms_of_scrapy_cfg(tmp_path, cfg):
    assert manifest(build(tmp_path, {"scrapy.cfg": cfg}))["settings"] == "shop.settings"


@pytest.mark.parametrize(
    ("cfg", "message"),
    [
        (None, "names no settings module, and none there sets SPIDER_MODULES"),
        ("[deploy]\n", "names no settings module"),
        ("[deploy]\npassword hunter2\n", "Line 2 "),
        ("password = hunter2\n", "Line 1 "),
        ("[settings]\ndefault = shops.settings\n", "Did you mean 'shop.settings'"),
        ("[settings]\ndefault = email.settings\n", "would hide the 'email'"),
    ],
)
def test_bad_scrapy_cfg(tmp_path, cfg, message):
    with pytest.raises(UsageError, match=message) as raised:
        build(tmp_path, {"scrapy.cfg": cfg})
    assert "hunter2" not in str(raised.value)


PYPROJECT = '[tool.scrapy.settings]\ndefault = "shop.settings"\n'
SPIDERS = 'SPIDER_MODULES = ["shop.spiders"]\n'


@pytest.mark.parametrize(
    "files",
    [
        {"pyproject.toml": "\ufeff" + PYPROJECT.replace("\n", "\r\n")},
        {"pyproject.toml": PYPROJECT, "scrapy.cfg": "[deploy]\nurl = http://a/\n"},
        {"pyproject.toml": PYPROJECT.replace("shop", "a"), "scrapy.cfg": BASIC["scrapy.cfg"]},
        {"pyproject.toml": "[tool.scrapy", "scrapy.cfg": BASIC["scrapy.cfg"]},
        {"pyproject.toml": "[tool.scrapy]\n", "shop/settings.py": SPIDERS},
        {"shop/settings.py": SPIDERS, "shop/local_settings.py": "", "web/settings.py": "DEBUG = 1"},
        UNDER_SRC | {"src/shop/settings.py": SPIDERS},
    ],
)
def test_a_project_whose_settings_scrapy_cfg_may_not_name(tmp_path, files):
    assert manifest(build(tmp_path, {"scrapy.cfg": None} | files))["settings"] == "shop.settings"


def test_settings_that_are_in_doubt_must_be_named(tmp_path):
    files = {"scrapy.cfg": None, "shop/settings.py": SPIDERS}
    files["shop/settings_prod.py"] = "from .settings import *\n"
    with pytest.raises(UsageError, match=r"any of shop.settings, shop.settings_prod") as raised:
        build(tmp_path, files)
    assert "settings_module under [project]" in raised.value.next_step
    named = build(tmp_path, files, settings_module="shop.settings_prod")
    assert manifest(named)["settings"] == "shop.settings_prod"


def test_a_folder_beside_the_projects_is_not_searched(tmp_path):
    write(tmp_path / "crawler", {"pyproject.toml": PYPROJECT, "shop/settings.py": SPIDERS})
    for folder in (tmp_path, tmp_path / "crawler/shop"):
        with pytest.raises(UsageError, match=r"no scrapy\.cfg") as raised:
            build_egg(Project("shop", folder))
        assert raised.value.next_step.endswith("crawler.")


@pytest.mark.parametrize(
    ("target", "ships"),
    [('url = "http://a/"', True), ('password = "x"', False), ('url = "http://u:x@a/"', False)],
)
def test_a_pyproject_with_a_deploy_password_stays_behind(tmp_path, target, ships):
    egg = build(tmp_path, {"pyproject.toml": f"{PYPROJECT}[tool.scrapy.deploy]\n{target}\n"})
    assert ("pyproject.toml" in egg.files) == ships


def test_no_login_of_an_index_ships(tmp_path):
    url = "https://deploy:s3cret@packages.example/simple"
    lists = {
        "requirements.txt": f"--extra-index-url {url}\nacme",
        "requirements/base.txt": f"-i {url}".encode("utf-16"),
        "dev-requirements.in": "acme @ git+https://s3cret@git.example/acme",
        "Pipfile.lock": json.dumps({"sources": [{"url": url}]}),
        "uv.lock": 'registry = "https://packages.example/q7Zk2LpX9wTb4NcR/acme/simple"',
        "uv.toml": f'[[index]]\nurl = "{url}"',
        "pyproject.toml": '[[tool.pdm.source]]\nname = "acme"\npassword = "s3cret"',
    }
    others = {"Dockerfile": f"ENV PIP_INDEX_URL={url}", "base.txt": f"--index-url={url}"}
    harmless = {
        "constraints.txt": f"--index-url {url.replace('s3cret', '${TOKEN}')}",
        "test-requirements.txt": "git+https://git.example/acme@v1\ngit+ssh://git@git.example/b",
        "pylock.toml": 'url = "https://files.example/packages/0a1b2c3d4e5f6a7b8c9d/a.whl"',
        "proxies.txt": "http://user:password@proxy.example",
    }
    egg = build(tmp_path, lists | others | harmless)
    assert set(egg.files) == {*CODE, *harmless}
    (note,) = egg.notes
    assert ": Dockerfile, base.txt. " in note


def test_a_project_under_src_without_init_files(tmp_path):
    egg = build(tmp_path, UNDER_SRC | {"src/shop/spiders/a.py": "", "helper.py": ""})
    assert manifest(egg)["paths"] == ["src", "."]
    assert set(egg.files) == {"helper.py", "src/shop/spiders/a.py", *(f"src/{p}" for p in CODE)}


def test_modules_that_would_shadow_are_left_out(tmp_path):
    files = ["random.py", "redis/__init__.py", "html/page.html", "shop/json.py"]
    egg = build(tmp_path, dict.fromkeys(files, ""))
    assert extras(egg) == {"html/page.html", "shop/json.py"}
    assert "random.py, redis/" in egg.notes[0]


def test_links_and_special_files(tmp_path):
    folder = write(tmp_path / "p", BASIC)
    (folder / "common").symlink_to(write(tmp_path / "common", {"a.py": ""}))
    (folder / "shop/loop").symlink_to(folder)
    (folder / "self").symlink_to("self")
    (folder / "dangling").symlink_to("nowhere")
    os.mkfifo(folder / "pipe")
    egg = build(folder)
    assert extras(egg) == {"common/a.py"}
    assert {"shop/loop/", "self", "dangling", "pipe"} <= set(egg.left_out)


def test_a_huge_project_is_refused(tmp_path, monkeypatch):
    with (tmp_path / "model.bin").open("wb") as sparse:
        sparse.truncate(300_000_000)
    with pytest.raises(UsageError, match=r"model.bin \(300.0 MB\)"):
        build(tmp_path)
    monkeypatch.setattr("fleet.egg.contents.MAX_FILES", 5)
    with pytest.raises(UsageError, match=r"more than 5 files. Most are in pages/"):
        build(tmp_path, {f"pages/{n}.html": "" for n in range(9)}, exclude=("*.bin",))


def test_adopting_a_ready_made_egg(tmp_path):
    files = READY_MADE | {"shop/items.json": "", "shop/.env": "", "shop/__pycache__/a.pyc": ""}
    egg = adopt_egg(zipped(tmp_path / "a.egg", files), Project("shop", tmp_path / "absent"))
    assert set(egg.files) == CODE | {"shop/items.json"}
    assert "shop/.env" in egg.notes[0]


def test_adopting_an_uploaded_egg_drops_its_secrets(tmp_path):
    egg = build(tmp_path / "p", UNDER_SRC)
    (tmp_path / "a.egg").write_bytes(with_deployment(egg.data, {"password": "hunter2"}))
    assert adopt_egg(tmp_path / "a.egg", Project("shop", tmp_path)).data == egg.data


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "Can't read"),
        (b"text", "not a readable zip"),
        ({"shop/settings.py": ""}, "no Scrapy entry point"),
        (READY_MADE | {"../up.py": ""}, "unsafe path"),
        (READY_MADE | {"/root.py": ""}, "unsafe path"),
        (READY_MADE | {"big.bin": "x" * 2000}, "largest files are big.bin"),
    ],
)
def test_bad_ready_made_eggs(tmp_path, monkeypatch, content, message):
    monkeypatch.setattr("fleet.egg.contents.MAX_BYTES", 1000)
    if isinstance(content, dict):
        zipped(tmp_path / "a.egg", content)
    else:
        write(tmp_path, {"a.egg": content})
    with pytest.raises(UsageError, match=message):
        adopt_egg(tmp_path / "a.egg", Project("shop", tmp_path))


@pytest.mark.parametrize("root", ["", "src/"])
def test_the_outside_modules_are_those_that_a_job_may_import(tmp_path, root):
    files = {
        "shop/settings.py": "SPIDER_MODULES = ['flat']\nADDONS = {'plug_in.Addon': 1}\n"
        "# 'commented.Out'\nHOME = 'shop.example.com'\nA = 'scrapy.pipelines.ImagesPipeline'",
        "shop/pipelines.py": "import json, redis, helpers.db\nfrom .items import A",
        "shop/broken.py": "import never (",
        "shop/tests/a.py": "import pytest",
        "flat.py": "def parse():\n    from lazy.inner import thing",
        "helpers/db.py": "try:\n    import optional\nexcept ImportError:\n    pass",
        "script.py": "import scrapyd_client",
    }
    egg = build(tmp_path, dict.fromkeys(CODE) | {root + path: text for path, text in files.items()})
    assert outside_modules(egg) == {"plug_in", "PIL", "lazy", "optional"}
