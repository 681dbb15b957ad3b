import json
import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner

from fleet.cli.main import cli
from fleet.egg import build_egg
from fleet.inventory import load_inventory
from fleet.local.lifecycle import server_specs
from tests.support.egg_projects import manifest, write

SETTINGS = "[settings]\ndefault = shop.settings\n"
DEFAULT_REDIS = "redis://127.0.0.1:6379/0"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FLEET_INVENTORY", raising=False)


def run(*args, exit=0):
    result = CliRunner().invoke(cli, args, catch_exceptions=False)
    assert result.exit_code == exit, result.output
    return result.output


@pytest.fixture
def init(tmp_path, monkeypatch):
    """Gives the TOML and the notes, once the inventory has loaded and has no password in it."""

    def init(deploy="", settings="", files=None):
        project = {"scrapy.cfg": SETTINGS + deploy, "shop/settings.py": settings}
        write(tmp_path, project | (files or {}))
        output = run("init", "--json")
        result, text = json.loads(output), (tmp_path / "inventory.toml").read_text()
        assert "hunter" not in output + text
        for name in result["variables"]:
            urls = {"REDIS_URL": DEFAULT_REDIS, "URL": "http://127.0.0.1:1"}
            monkeypatch.setenv(name, urls.get(name, "1"))
        load_inventory(tmp_path / "inventory.toml")
        return tomllib.loads(text), " ".join(result["notes"])

    return init


@pytest.mark.parametrize(
    ("url", "written", "note"),
    [
        ("http://a:6800/", "http://a:6800", ""),
        ("http://A:6800  # main", "http://a:6800", ""),
        ("a:6800", "http://a:6800", ""),
        ("http://a/", "http://a", "no port"),
        ("https://a/scrapyd/one/", "https://a/scrapyd/one", ""),
        ("https://a/scrapyd", "https://a/scrapyd", "drops the last part"),
        ("http://a:6800/addversion.json", "http://a:6800", ""),
        ("http://$HOST:${PORT}/", "http://${HOST}:${PORT}", ""),
        ("$URL", "${URL}", ""),
        ("http://ops:hunter/2@a:6800/", "http://a:6800", ""),
        ("http://a:port/", "http://127.0.0.1:6800", "not an http:// address"),
    ],
)
def test_target_urls(init, url, written, note):
    toml, notes = init(f"[deploy]\nurl = {url}\nproject = shop\n", "REDIS_HOST = 'r'")
    assert [host["url"] for host in toml["hosts"].values()] == [written]
    assert note in notes if note else not notes


def test_targets_inherit_and_passwords_become_variables(init):
    toml, notes = init(
        "[deploy]\nproject = store\nusername = ops\npassword = hunter%2\nversion = GIT\n"
        "[deploy:北京]\nurl = http://a:6800/\n"
        "[deploy:b]\nurl = http://b:6800/\npassword = $hunter3\n"
        "[deploy:c.eu]\nurl = http://c:6800/\npassword = $C_SECRET\n"
        "[deploy:netrc]\nurl = http://d:6800/\nusername =\n"
        "[deploy:twin]\nurl = http://a:6800\n"
        "[deploy:other]\nurl = http://e:6800\nproject = other\n".replace("\n", "\r\n")
    )
    assert toml["project"] == {"name": "store", "path": "."}
    assert {name: host.get("password") for name, host in toml["hosts"].items()} == {
        "北京": "${SCRAPYD_PASSWORD_1}",
        "b": "${SCRAPYD_PASSWORD_B}",
        "c.eu": "${C_SECRET}",
        "netrc": None,
    }
    assert toml["hosts"]["netrc"] == {"url": "http://d:6800"}
    assert all(said in notes for said in ("twin is left out", "other is left out", "version"))


@pytest.mark.parametrize("deploy", ["", "[deploy]\n#url = http://a:6800/\nproject = shop\n"])
def test_no_target_gives_a_placeholder(init, deploy):
    toml, notes = init(deploy)
    assert toml["project"]["name"] == "shop"
    assert list(toml["hosts"]) == ["local"] and "placeholder" in notes


WITH_PASSWORD = "redis://r:6379/0 ${REDIS_PASSWORD}"


@pytest.mark.parametrize(
    ("settings", "url", "note"),
    [
        ("raise SystemExit", DEFAULT_REDIS, "names no Redis"),
        ("REDIS_URL = 'redis://r:1'\nREDIS_HOST = 'x'\nREDIS_DB = 2", "redis://r:1/2", ""),
        ("REDIS_URL = 'redis://:hunter@2/#@r:6379'", WITH_PASSWORD, ""),
        ("REDIS_URL = 'redis://hunter2@r:6379'", WITH_PASSWORD, ""),
        ("REDIS_URL = 'redis://r:6379?password=hunter@2&db=0'", WITH_PASSWORD, ""),
        ("REDIS_HOST = 'r'\nREDIS_PASSWORD = 'hunter2'", WITH_PASSWORD, "ignores REDIS_PASSWORD"),
        (
            "REDIS_HOST = 'r'\nREDIS_PARAMS = {}\nREDIS_PARAMS['password'] = 'hunter2'",
            WITH_PASSWORD,
            "",
        ),
        ("P = 'hunter2'\nREDIS_URL = 'redis://:%s@%s:%d' % (P, 'r', 6379)", WITH_PASSWORD, ""),
        ("REDIS_URL = 'redis://:{}@{h}:6379'.format('hunter2', h='r')", WITH_PASSWORD, ""),
        ("REDIS_PARAMS = dict(host='::1', db=3, ssl=True)", "rediss://[::1]:6379/3", ""),
        (
            "REDIS_HOST = os.getenv('H', 'r')\nREDIS_PORT = int(os.environ.get('P') or 7)",
            "redis://${H:-r}:${P:-7}/0",
            "",
        ),
        (
            "X = os.getenv('X', 'hunter2')\nREDIS_URL = f'redis://me:{X}@{os.environ[\"H\"]}/1'",
            "redis://me:${X}@${H}/1",
            "",
        ),
        ("REDIS_URL = os.getenv('REDIS_URL', 'redis://r')", "${REDIS_URL:-redis://r}", ""),
        ("REDIS_URL = os.getenv('REDIS_URL', 'redis://:hunter2@r')", "${REDIS_URL}", ""),
        ("REDIS_URL = os.getenv('U')\nREDIS_HOST = 'r'", "${U:-redis://r:6379/0}", ""),
        (
            "REDIS_URL = vault.read('hunter2')",
            "${REDIS_URL}",
            "REDIS_URL in settings.py is computed",
        ),
        ("if on_aws():\n  REDIS_HOST = 'r'", "redis://r:6379/0", "under a condition"),
        ("DEV = False\nREDIS_HOST = 'r'\nif DEV:\n  REDIS_HOST = 'x'", "redis://r:6379/0", ""),
        ("REDIS_URL = 'unix:///run/redis.sock'", DEFAULT_REDIS, "not at a redis:// address"),
        ("REDIS_URL = 'redis://:hunter2@r", DEFAULT_REDIS, "Line 1"),
    ],
)
def test_redis_settings(init, settings, url, note):
    toml, notes = init("[deploy]\nurl = http://a:6800/\nproject = shop\n", settings)
    assert " ".join(toml["redis"].values()) == url
    assert note in notes if note else not notes


def test_a_password_that_the_project_takes_as_it_is_needs_no_encoding(init, tmp_path, monkeypatch):
    init(settings="REDIS_PARAMS = {'host': 'r', 'username': 'me', 'password': os.environ['PW']}")
    monkeypatch.setenv("PW", "a/b#c%41")
    redis = load_inventory(tmp_path / "inventory.toml").redis
    assert redis.worker_url == "redis://me:a%2Fb%23c%2541@r:6379/0"


def test_settings_are_followed_through_the_projects_own_imports(init):
    files = {
        "shop/settings.py": None,
        "src/shop/settings.py": "from .base import *\nfrom shop import ports\nREDIS_PORT = ports.R",
        "src/shop/base.py": "from .settings import *\nREDIS_HOST = 'r'",
        "src/shop/ports.py": "R = 7",
        "src/shop/spiders/own.py": "custom_settings = {'REDIS_URL': 'redis://:hunter2@x'}",
    }
    toml, notes = init(files=files)
    assert toml["redis"]["url"] == "redis://r:7/0"
    assert "spiders/own.py" in notes


def test_it_finds_the_project_and_never_overwrites(tmp_path, monkeypatch):
    assert "fleet init" in run("status", exit=2)
    assert "--sample" in run("init", exit=2)
    write(tmp_path / "my shop", {"scrapy.cfg": SETTINGS, "shop/settings.py": ""})
    run("init")
    file = tmp_path / "inventory.toml"
    assert load_inventory(file).project.path == tmp_path / "my shop"
    file.write_text("mine")
    assert "never overwrites" in run("init", exit=2)
    assert "never overwrites" in run("init", "--sample", exit=2)
    assert file.read_text() == "mine" and not (tmp_path / "sample_project").exists()

    monkeypatch.chdir(tmp_path / "my shop" / "shop")
    run("init")
    assert load_inventory(tmp_path / "my shop" / "inventory.toml").project.name == "shop"


@pytest.mark.parametrize("start", [".", "crawler", "crawler/shop"])
@pytest.mark.parametrize("pyproject", [None, '[tool.scrapy.settings]\ndefault = "shop.settings"'])
def test_a_project_without_a_scrapy_cfg(tmp_path, start, pyproject):
    settings = 'SPIDER_MODULES = ["shop.spiders"]\nREDIS_URL = "redis://cache:6379/2"\n'
    files = {"pyproject.toml": pyproject, "shop/__init__.py": "", "shop/settings.py": settings}
    write(tmp_path / "crawler", files)
    result = json.loads(run("init", start, "--json"))
    inventory = load_inventory(Path(result["inventory"]))
    assert (inventory.project.name, inventory.project.path) == ("shop", tmp_path / "crawler")
    assert inventory.redis.url == "redis://cache:6379/2"
    assert "scrapy.cfg" not in str(result["notes"])
    assert manifest(build_egg(inventory.project))["settings"] == "shop.settings"


def test_the_sample_can_be_built_and_run_locally(tmp_path):
    assert "fleet local up" in run("init", "--sample", "new")
    inventory = load_inventory(tmp_path / "new" / "inventory.toml")
    assert [server.name for server in server_specs(inventory, 8000)] == [
        "redis",
        "a",
        "b",
        "c",
        "site",
    ]
    assert "sample/spiders/fbs.py" in build_egg(inventory.project).files
    assert "sample_project already" in run("init", "--sample", "new", "-i", "other.toml", exit=2)


@pytest.mark.parametrize(
    ("files", "expected", "note"),
    [
        ({"requirements.txt": "scrapy"}, True, ""),
        ({"pyproject.toml": "project.dependencies = ['scrapy']"}, True, ""),
        ({"requirements.txt": "# None yet."}, None, ""),
        ({"requirements.txt": "-r absent.txt"}, None, "Then set include_dependencies"),
    ],
)
def test_a_project_that_lists_requirements_brings_them(init, files, expected, note):
    inventory, notes = init(files=files)
    assert inventory["project"].get("include_dependencies") is expected
    assert note in notes
