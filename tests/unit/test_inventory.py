import subprocess
import sys

import pytest

from fleet.errors import UsageError
from fleet.inventory import find_inventory, load_inventory
from fleet.redaction import is_secret, redact

CLEAN = """\
[project]
name = "shop"
[redis]
url = "redis://:${REDIS_SECRET:-hunter2}@127.0.0.1:6379/1"
[defaults]
workers = "${WORKERS:-2}"
[hosts."北京"]
url = "http://ops:p%40ss@one.example:6800/prefix/"
groups = ["eu"]
[hosts.b]
url = "http://two.example"
workers = 5
"""


def load(folder, text=CLEAN, encoding="utf-8"):
    (folder / "inventory.toml").write_bytes(text.encode(encoding))
    return load_inventory(folder / "inventory.toml")


def test_defaults_variables_and_credentials(tmp_path, monkeypatch):
    monkeypatch.setenv("WORKERS", "3")
    inventory = load(tmp_path)
    first, second = inventory.hosts
    assert (first.url, first.username, first.password) == (
        "http://one.example:6800/prefix",
        "ops",
        "p@ss",
    )
    assert (first.workers, second.workers) == (3, 5)
    assert inventory.project.path == tmp_path
    assert inventory.select([], ["eu"]) == (first,)
    assert inventory.select(["b"], ["eu"]) == (first, second)
    assert inventory.redact("hunter2 p@ss p%40ss") == "*** *** ***"
    assert "hunter2" not in repr(inventory)


def test_expectations_and_unique(tmp_path):
    text = """
[spiders.s]
unique = "sku"
[spiders.s.expect]
min_items = 0
filled = { price = 0.98, "seller.name" = 1, seller.city = 0.5, offers = { price = 0 } }
"""
    inventory = load(tmp_path, CLEAN + text)
    spider = inventory.spider("s")
    assert (spider.unique, spider.expect.min_items, spider.expect.max_drop) == (("sku",), 0, None)
    filled = {"price": 0.98, "seller.name": 1, "seller.city": 0.5, "offers.price": 0}
    assert spider.expect.filled == filled
    assert spider.expect.can_be_missed
    assert not inventory.spider("other").expect.can_be_missed


def test_an_heir_overrides_expectations_one_by_one_but_filled_as_a_whole(tmp_path):
    base = "[spiders.s.expect]\nmin_items = 5\nfilled = { price = 1 }"
    (tmp_path / "base.toml").write_text(CLEAN + base, encoding="utf-8")
    heir = load(tmp_path, "extends = 'base.toml'\nspiders.s.expect.filled.sku = 0.5")
    expect = heir.spider("s").expect
    assert (expect.min_items, expect.filled) == (5, {"sku": 0.5})


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("expect.min_item = 1", "Did you mean 'min_items'?"),
        ("expect.max_drop = 20", "spiders.s.expect.max_drop must be a number from 0 to 1"),
        ("expect.filled = ['price']", "expect.filled must be a table"),
        ("expect.filled.a.b = '98%'", "expect.filled.a.b must be a number from 0 to 1"),
        ("expect.filled = { 'a.b' = 1, a.b = 1 }", "expect.filled.a.b is given twice"),
        ("expect.filled = { 'a.' = 1 }", "is not a field's name"),
        ("unique = ''", "unique has something that is not a field's name"),
        ("unique = 'shop, sku'", "Give a list"),
        ("unique = true", "unique must be a list of strings"),
    ],
)
def test_bad_expectations(tmp_path, line, message):
    with pytest.raises(UsageError) as error:
        load(tmp_path, f"{CLEAN}[spiders.s]\n{line}")
    assert message in str(error.value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_as_windows_saves_it(tmp_path, encoding):
    assert load(tmp_path, CLEAN.replace("\n", "\r\n"), encoding) == load(tmp_path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("groups", "grups", "hosts.北京.grups is not a known key. Did you mean 'groups'?"),
        ("[defaults]", "[Defaults]", "Did you mean 'defaults'?"),
        ("workers = 5", "workers = -1", "hosts.b.workers must be a whole number"),
        ("workers = 5", "workers = 'all'", 'from 0 to 1000, or "auto"'),
        ("workers = 5", "workers = true", "hosts.b.workers must be a whole number"),
        ("workers = 5", "timeout = nan", "hosts.b.timeout must be a number of seconds"),
        ("workers = 5", 'ca_file = "none.pem"', "which is not a file"),
        ("workers = 5", 'ca_file = "~.ssl/ca.pem"', "~.ssl/ca.pem, which is not a file"),
        pytest.param("workers = 5", f'ca_file = "{"a" * 300}"', "can't be read", id="long name"),
        ("workers = 5", "settings = { REDIS_HOST = 'x' }", "Set url or worker_url"),
        ("workers = 5", "settings = { FLEET_RATE_LIMITS = 2 }", "Set rate_limit"),
        ("http://two.example", "two.example:6800", "hosts.b.url is not a URL"),
        ("http://two.example", "http://one.example:6800/prefix", "is the same as"),
        ("hunter2", "hunter2/x", "percent-encode"),
        (":-hunter2", "", "REDIS_SECRET, which is not set"),
        ('name = "shop"', "name = shop", "line 2"),
        ('name = "shop"', "", "project.name is missing"),
    ],
)
def test_a_mistake_is_named_without_quoting_a_password(tmp_path, old, new, message):
    with pytest.raises(UsageError) as error:
        load(tmp_path, CLEAN.replace(old, new))
    assert message in str(error.value)
    assert "hunter2" not in str(error.value)


def test_is_found_by_flag_then_variable_then_folder(tmp_path, monkeypatch):
    load(tmp_path)
    (tmp_path / "below").mkdir()
    monkeypatch.chdir(tmp_path / "below")
    monkeypatch.delenv("FLEET_INVENTORY", raising=False)
    assert find_inventory() == tmp_path / "inventory.toml"
    monkeypatch.setenv("FLEET_INVENTORY", str(tmp_path / "variable.toml"))
    assert find_inventory().name == "variable.toml"
    assert find_inventory(tmp_path / "flag.toml").name == "flag.toml"


@pytest.mark.parametrize(
    "text",
    [
        "http://shop.test:8080?email=bob@example.com",
        "https://shop.test?at=12:30&email=bob@example.com",
        "http://[::1]:8080#bob@example.com",
        '{"url":"http://shop.test:8080","email":"bob@example.com"}',
    ],
)
def test_an_at_sign_after_the_host_ends_no_password(text):
    assert redact(text) == text
    assert not is_secret("start_url", text)


@pytest.mark.parametrize("login", ["mysql://root:123#a", "http://me:a?b=c", "http://me:8080"])
def test_a_password_that_looks_like_a_port_or_a_query_is_masked(login):
    assert redact(f"{login}@host") == f"{login.rpartition(':')[0]}:***@host"


def test_what_counts_as_a_password():
    assert is_secret("MONGO_URI", "mongodb://me:pw@db/")
    assert is_secret("FLEET_PROXY", "http://KEY:@proxy")
    assert redact("http://me@corp.test:pw@proxy:1") == "http://me@corp.test:***@proxy:1"
    assert all(is_secret(name, "x") for name in ("accessToken", "SSL_PASSPHRASE", "DBPASS"))
    assert all(is_secret("HEADERS", {name: "x"}) for name in ("Authorization", "X-Api-Key"))
    assert not any(is_secret(name, "x") for name in ("bypassCache", "maxTokens", "redis_key"))
    assert is_secret("DATABASE", {"password": "pw"})
    assert not is_secret("REDIS_START_URLS_KEY", "http://example.com:80/@me")
    assert (
        redact("a redis://:p@w@host/0 in a passage", ["pass"])
        == "a redis://:***@host/0 in a passage"
    )


def test_help_imports_nothing_slow():
    command = [sys.executable, "-X", "importtime", "-m", "fleet", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"redis", "requests", "rich", "scrapy"}
