"""`.env` beside the inventory, `extends`, and entries that stand for many hosts."""

import json
from urllib.parse import quote, urlencode

import pytest

from fleet import Fleet
from fleet.egg import worker_digest
from fleet.environment import as_deployed, is_own
from fleet.errors import UsageError
from fleet.inventory import load_inventory
from fleet.redaction import redact
from fleet.specs import deployment_for, spec_for, version_for
from fleet.store.project.releases import Environment
from fleet.store.project.spiders import DesiredState
from fleet.worker.secrets import Secrets

BASE = """\
[project]
name = "shop"
[redis]
url = "redis://127.0.0.1:1/0"
password = "${SHOP_REDIS:-none}"
[defaults]
workers = 2
settings = { LOG_LEVEL = "INFO", DEPTH_LIMIT = 3, FEEDS = { "live.csv" = { format = "csv" } } }
[hosts.a]
url = "http://a.test:6800"
[spiders.books]
rate_limit = 5
args = { shelf = "all", sort = "new" }
[schedules.nightly]
spider = "books"
cron = "@daily"
files = ["seeds.txt"]
"""


@pytest.fixture
def load(tmp_path):
    def load(text=BASE, name="inventory.toml"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
        return load_inventory(tmp_path / name)

    return load


def refusal(load, *args):
    with pytest.raises(UsageError) as error:
        load(*args)
    return str(error.value)


def with_host(url, more=""):
    return BASE.replace('"http://a.test:6800"', f'"{url}"\n{more}')


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_variables_come_from_the_environment_and_then_from_dotenv(
    load, tmp_path, monkeypatch, encoding
):
    text = "SHOP_PART=file\r\n# comment\r\nif true; then\r\nexport SHOP_REDIS='${SHOP_PART}-é'\r\n"
    (tmp_path / ".env").write_bytes(text.encode(encoding))
    assert ":file-%C3%A9@" in load().redis.url
    monkeypatch.setenv("SHOP_PART", "part")
    assert ":part-%C3%A9@" in load().redis.url
    monkeypatch.setenv("SHOP_REDIS", "real")
    assert ":real@" in load().redis.url


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'SHOP_REDIS="hunter2', "not of the form"),
        (b"SHOP_REDIS: hunter2", "not of the form"),
        (b"$env:SHOP_REDIS='hunter2'", "not of the form"),
        (b"SHOP_REDIS=hunter2\xe9", "not UTF-8"),
    ],
)
def test_a_needed_line_that_cannot_be_read_is_named(load, tmp_path, line, message):
    (tmp_path / ".env").write_bytes(b"# caf\xe9\n\n" + line)
    assert f"Line 3 of {tmp_path / '.env'} is {message}" in refusal(load)
    assert "hunter2" not in refusal(load)


def test_a_virtual_environment_may_be_called_dotenv(load, tmp_path):
    (tmp_path / ".env").mkdir()
    assert ":none@" in load().redis.url


def test_extends_overrides_key_by_key(load, tmp_path):
    load()
    (tmp_path / ".env").write_text("SHOP_REDIS=live")
    text = """\
        extends = "../inventory.toml"
        redis.url = "redis://127.0.0.1:1/1"
        redis.password = "${SHOP_REDIS}"
        defaults.settings = { LOG_LEVEL = "DEBUG", FEEDS = { "trial.csv" = {} } }
        spiders.books.args.shelf = "one"
    """
    staging = load(text, "envs/staging.toml")
    assert staging.redis.url == "redis://:live@127.0.0.1:1/1"
    expected = {"LOG_LEVEL": "DEBUG", "DEPTH_LIMIT": 3, "FEEDS": {"trial.csv": {}}}
    assert staging.default_settings == expected
    assert staging.spider("books").args == {"shelf": "one", "sort": "new"}
    assert staging.spider("books").rate_limit == 5
    assert staging.project.path.resolve() == tmp_path

    (tmp_path / "envs/.env").write_text("SHOP_REDIS=near")
    mine = load('extends = "staging.toml"\nhosts.mine.url = "http://mine.test"', "envs/mine.toml")
    assert [(host.name, host.workers) for host in mine.hosts] == [("mine", 2)]
    assert mine.redis.url == "redis://:near@127.0.0.1:1/1"


@pytest.mark.parametrize(
    ("old", "new", "own", "message"),
    [
        ("rate_limit", "rate", "spiders.books.stall_after = 9", "base.toml: spiders.books.rate is"),
        ("", "", "spiders.books.rate = 9", "staging.toml: spiders.books.rate is"),
        ("= 2", "= -2", "defaults.timeout = 9", "base.toml: defaults.workers must"),
        ("", "", "hosts.b.workers = 1", "staging.toml: hosts.b.url is missing"),
        ("", "", "redis = 1", "staging.toml: redis must be a table"),
        ('"shop"', "shop", "", "base.toml is not valid TOML"),
        ("[project]", "extends = 'staging.toml'\n[project]", "", "base.toml: extends leads back"),
        ("[project]", "extends = 'none.toml'\n[project]", "", "none.toml, which is not a file"),
        ("", "", "[project]\nextends = 'x'", "above the first table"),
        (
            "[redis]",
            "[redis]\nworker_url = 'redis://live.test'",
            "redis.url = 'redis://trial.test'",
            "base.toml: redis.worker_url belongs with a url that staging.toml overrides",
        ),
    ],
)
def test_an_error_names_the_file_that_the_key_came_from(load, tmp_path, old, new, own, message):
    (tmp_path / "base.toml").write_text(BASE.replace(old, new))
    assert message in refusal(load, f'extends = "base.toml"\n{own}', "staging.toml")


OWN_REDIS = "[redis]\nurl = 'redis://127.0.0.1:1/1'\n"
OWN_HOSTS = "[hosts.s]\nurl = 'http://s.test'\n"


ALERT = "[alerts.chat]\nwebhook = 'http://chat.test'\n"


def test_a_whole_environment_passes_on_no_schedules_alerts_or_password(load):
    load(BASE.replace('[hosts.a]\nurl = "http://a.test:6800"', "") + ALERT + OWN_HOSTS, "live.toml")
    for own, url in (("", ":none@127.0.0.1:1/0"), (OWN_REDIS, "127.0.0.1:1/1")):
        staging = load(f"extends = 'live.toml'\n{own}", "staging.toml")
        assert (staging.schedules, staging.alerts, staging.redis.url) == ({}, {}, f"redis://{url}")
    repeated = load("extends = 'live.toml'\nredis.url = 'redis://127.0.0.1:1/0'", "staging.toml")
    assert ":none@" in repeated.redis.url


def test_a_whole_environments_scrapyd_password_reaches_only_its_own_hosts(load, tmp_path):
    (tmp_path / ".env").write_text("SHOP_REDIS=one\nSHOP_SCRAPYD=two")
    login = "[defaults]\nusername = 'ops'\npassword = '${SHOP_SCRAPYD}'"
    load(BASE.replace("[defaults]", login), "live.toml")
    for own, expected in (
        ("", ("ops", "two", 2)),
        ("[hosts.same]\nurl = 'http://a.test:6800'", ("ops", "two", 2)),
        (OWN_HOSTS, (None, None, 2)),
    ):
        staging = load(f"extends = 'live.toml'\n{OWN_REDIS}{own}", "staging.toml")
        assert [(h.username, h.password, h.workers) for h in staging.hosts] == [expected]
        # Or `deploy` would refuse the .env, and suggest passing it on to staging's workers.
        assert staging.variables_used == {"SHOP_REDIS", "SHOP_SCRAPYD"}


def test_what_environments_have_in_common_is_passed_on_once(load, tmp_path):
    common = BASE.replace('[hosts.a]\nurl = "http://a.test:6800"', "") + ALERT
    (tmp_path / "common.toml").write_text(common)
    live = load(f"extends = '../common.toml'\n{OWN_HOSTS}", "envs/live.toml")
    assert (live.schedules["nightly"].files, list(live.alerts)) == (("../seeds.txt",), ["chat"])
    assert live.lineage.has_redis_of is None
    staging = load(f"extends = 'live.toml'\n{OWN_REDIS}", "envs/staging.toml")
    assert (staging.schedules, staging.alerts, staging.lineage.shares_hosts) == ({}, {}, True)


@pytest.mark.parametrize(
    ("layers", "lender"),
    [
        ([""], None),
        ([OWN_HOSTS], "0.toml"),
        ([OWN_REDIS + OWN_HOSTS], None),
        ([OWN_HOSTS + "[project]\nname = 'staging'"], None),
        ([OWN_HOSTS + "[project]\nname = 'shop'"], "0.toml"),
        ([OWN_HOSTS, ""], "0.toml"),
        ([OWN_HOSTS, OWN_REDIS], None),
        ([OWN_REDIS + OWN_HOSTS, OWN_HOSTS], "1.toml"),
    ],
)
def test_an_environment_that_inherits_its_redis_is_noticed(load, layers, lender):
    load(name="0.toml")
    for below, own in enumerate(layers):
        lineage = load(f"extends = '{below}.toml'\n{own}", f"{below + 1}.toml").lineage
    assert (lineage.has_redis_of and lineage.has_redis_of.name) == lender


@pytest.mark.parametrize(
    ("name", "hosts", "is_owner", "is_owner_by_hosts_alone"),
    [
        ("inventory.toml", "abc", True, True),
        ("inventory.toml", "cd", True, False),
        ("renamed.toml", "ba", True, True),
        ("colleague/inventory.toml", "ac", True, True),
        ("staging/inventory.toml", "c", False, False),
        ("staging.toml", "c", False, False),
        ("staging.toml", "b", False, True),
    ],
)
def test_an_environment_is_known_by_its_hosts_or_its_file(
    load, name, hosts, is_owner, is_owner_by_hosts_alone
):
    def with_hosts(hosts, name):
        listed = "".join(f'[hosts.{host}]\nurl = "http://{host}.test"\n' for host in hosts)
        return load(BASE.replace('[hosts.a]\nurl = "http://a.test:6800"\n', listed), name)

    owner = as_deployed(with_hosts("ab", "inventory.toml"), None)
    assert is_own(load("extends = 'inventory.toml'", "debug.toml"), owner)
    other = with_hosts(hosts, name)
    assert is_own(other, owner) == is_owner
    assert is_own(other, Environment(owner.hosts)) == is_owner_by_hosts_alone


def test_a_misplaced_extends_is_named(load):
    assert "above the first table" in refusal(
        load, f"[project]\nname = 'a'\n{OWN_REDIS}extends = 'a'"
    )


def test_a_question_names_the_inventory(load, tmp_path):
    load(name="staging.toml")
    assert str(tmp_path / "staging.toml") in refusal(
        Fleet.load(tmp_path / "staging.toml").confirm, ""
    )


@pytest.mark.parametrize(
    ("url", "hosts"),
    [
        ("http://c[09:10].test", {"a-09": "http://c09.test", "a-10": "http://c10.test"}),
        ("http://u:p@c[9:14:5].test", {"a-9": "http://c9.test", "a-14": "http://c14.test"}),
        ("http://[a:b].test:[1:1]", {"a-a-1": "http://a.test:1", "a-b-1": "http://b.test:1"}),
        ("http://[::1]:[7:7]", {"a-7": "http://[::1]:7"}),
        ("http://[fe80::1]:7", {"a": "http://[fe80::1]:7"}),
    ],
)
def test_a_range_stands_for_many_hosts(load, url, hosts):
    inventory = load(with_host(url, "workers = 3"))
    assert {host.name: host.url for host in inventory.hosts} == hosts
    assert {host.workers for host in inventory.select(["a"], [])} == {3}
    assert inventory.select(["a"], []) == inventory.hosts


@pytest.mark.parametrize(
    ("url", "more", "message"),
    [
        ("http://c[01-20].test", "", "in another form"),
        ("http://c{1..3}.test", "", "in another form"),
        ("http://c[2:1].test", "", "ends before it begins"),
        ("http://c[1:f].test", "", "can't be counted"),
        ("http://c[1:5:0].test", "", "can't be counted"),
        ("http://c[1:999999999].test", "", "more than 10,000"),
        ("http://c[1:999].r[1:999].test", "", "more than 10,000"),
        ("http://c[1:2].test", "discover = 'dns'", "cannot go with a range"),
        ("http://c.test", "discover = 'consul'", "must be one of dns"),
        ("http://c.test", "discover = true", "must be one of dns, in quotes"),
        ("http://c[1:2].test", "[hosts.b]\nurl = 'http://c2.test'", "same as hosts.a.url"),
        ("http://c[1:2].test", "[hosts.a-2]\nurl = 'http://d.test'", "the name a-2"),
    ],
)
def test_a_bad_range_is_refused(load, url, more, message):
    assert message in refusal(load, with_host(url, more))


def test_dns_gives_a_host_for_each_address(load, dns):
    static = "[hosts.b]\nurl = 'http://127.0.0.3:1'"
    inventory = load(with_host("http://pool.test:1", f"discover = 'dns'\n{static}"))
    assert [host.url for host in inventory.hosts] == ["http://pool.test:1", "http://127.0.0.3:1"]
    fleet = Fleet(inventory, inventory.select(["a"], []))

    dns["pool.test"] = ["127.0.0.10", "::1", "127.0.0.2", "127.0.0.3"]
    fleet = fleet.rediscovered()
    assert [host.name for host in fleet.hosts] == ["a-127.0.0.2", "a-127.0.0.10"]
    assert fleet.rediscovered() is fleet
    dns["pool.test"] = ["::1"]
    assert [host.url for host in fleet.rediscovered().hosts] == ["http://[::1]:1"]


def test_env_wins_over_env_file_and_is_masked_where_that_garbles_nothing(
    load, tmp_path, monkeypatch
):
    monkeypatch.setenv("SHOP_SITE", "the shell's")
    text = "SHOP_SITE=https://shop.test\nSHOP_KEY=old\nLEVEL=CRITICAL\nSHOP_TOKEN=abcd\nDEBUG=1"
    (tmp_path / "workers.env").write_text(text)
    keys = "env_file = 'workers.env'\nenv = { SHOP_KEY = 'long-value' }"
    inventory = load(BASE.replace("[defaults]", f"[defaults]\n{keys}"))
    shown = inventory.redact(" ".join(inventory.default_env.values()))
    assert shown == "https://shop.test *** CRITICAL *** 1"
    assert "long-value" not in repr(inventory)


@pytest.mark.parametrize("value", ["a+SECRET/b c=", "grüne SECRET!'42", "SECRET", "a\nSECRET\\é"])
@pytest.mark.parametrize(
    "log",
    [
        lambda value: repr({"key": f'"{value}'}),
        lambda value: repr(f"key:\n{value}".encode()),
        lambda value: repr(json.dumps({"key": value})),
        lambda value: urlencode({"q": json.dumps({"key": value})}),
        lambda value: quote(f"Bearer {value}"),
        lambda value: quote(value, safe="!/'+="),
        lambda value: urlencode({"url": f"http://shop.test/?{urlencode({'key': value})}"}),
    ],
)
def test_a_value_is_masked_when_it_is_logged_in_another_form(value, log):
    secrets = Secrets({"redis_url": "redis://a:1", "secrets": {}, "masked": [value]})
    assert "SECRET" in log(value)
    assert "SECRET" not in secrets.mask(log(value)) + redact(log(value), [value])


def test_only_a_long_value_is_masked_inside_a_word():
    assert redact("/bot123:token/passage", ["123:token", "pass"]) == "/bot***/passage"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("env_file = 'none.env'", "none.env, which is not a file"),
        ("env_file = 'bad.env'", "Line 2 of"),
        ("env_file = 'typo.env'", "typo.env: B uses ${SHOP_TYPO}, which is not defined"),
        ("env_file = 'dollar.env'", "dollar.env: B uses ${...}, which is not defined"),
        ("env = { 'A=B' = 1 }", "defaults.env.A=B cannot be an environment variable"),
        ("env = { SCRAPY_PROJECT = 'x' }", "is set by Scrapyd"),
        ("working_dir = 'project'", "It belongs under [project]."),
    ],
)
def test_bad_variables_are_refused(load, tmp_path, keys, message):
    (tmp_path / "bad.env").write_text("A=1\nB: 2")
    (tmp_path / "typo.env").write_text("A=1\nB=${A}${SHOP_TYPO}")
    (tmp_path / "dollar.env").write_text("B='pa${ss}word'")
    text = BASE.replace("[defaults]", f"[defaults]\n{keys}")
    assert message in refusal(lambda: load(text).require("workers"))


def test_an_upload_by_the_released_fleet_has_the_same_hash_of_secrets(load):
    inventory = load()
    assert version_for(inventory, inventory.hosts[0], "1") == f"1-c4018b{worker_digest()}"


def test_an_undefined_name_matters_only_to_the_variables_that_use_it(load, tmp_path):
    (tmp_path / ".env").write_text("A=${SHOP_TYPO}\nSHOP_REDIS='pa${:-$}{ss}${SHOP_TYPO:-word}'")
    assert quote("pa${ss}word") in load().redis.url
    (tmp_path / ".env").write_text("A=${SHOP_TYPO}\nSHOP_REDIS=${A}")
    assert "A uses ${SHOP_TYPO}, which is not defined" in refusal(load)


def test_a_value_from_a_variable_is_a_secret_and_is_masked_unless_it_is_harmless(load, monkeypatch):
    given = {"KEY": "0123abcd4567", "INNER": "inner-secret", "LEVEL": "INFO", "DAY": "2024-01-02"}
    for name, value in given.items():
        monkeypatch.setenv(f"SHOP_{name}", value)
    settings = "SCRAPERAPI_KEY = '${SHOP_KEY}', LOG_LEVEL = '${SHOP_LEVEL}', A = '${SHOP_A:-plain}'"
    text = BASE.replace('LOG_LEVEL = "INFO"', settings)
    text = text.replace('sort = "new"', "day = '${SHOP_DAY}', form = { k = ['=${SHOP_INNER}'] }")
    inventory = load(text)
    [host] = inventory.hosts
    spec = spec_for(inventory, host, "books", "1", DesiredState())
    assert (spec.args, spec.settings["A"]) == ({"shelf": "all"}, "plain")
    assert not any(value in str(spec) for value in given.values())

    secrets = Secrets(json.loads(json.dumps(deployment_for(inventory, host, "1"))))
    assert secrets.look_up(spec.secret_settings)["LOG_LEVEL"] == "INFO"
    assert secrets.look_up(spec.secret_args)["form"] == '{"k": ["=inner-secret"]}'
    for mask in (secrets.mask, inventory.redact):
        assert mask(" ".join(given.values())) == "*** *** INFO 2024-01-02"

    monkeypatch.setenv("SHOP_DAY", "2024-01-03")  # The spider's keys may depend on it.
    assert spec_for(load(text), host, "books", "1", DesiredState()).inputs != spec.inputs
    assert "nightly" in load(BASE + "args = { day = '${SHOP_DAY}' }").schedules
    scheduled = load(BASE + "args = { who = '${SHOP_KEY}' }")
    assert "would be stored in Redis" in refusal(scheduled.require, "schedules")


def test_deploy_refuses_to_leave_variables_behind(load, tmp_path, caplog):
    (tmp_path / "scrapy.cfg").write_text("[settings]\ndefault = settings")
    (tmp_path / "settings.py").touch()
    (tmp_path / ".env").write_text("SHOP_REDIS=used\nSHOP_TOKEN=hunter2\nSHOP_KEY=passed")

    def package(text):
        caplog.clear()
        load(text)
        return Fleet.load(tmp_path).package()

    text = BASE.replace("[defaults]", "[defaults]\nenv = { SHOP_KEY = 'other' }")
    assert "not passed on to the workers, so they lack SHOP_TOKEN. " in refusal(package, text)
    package(text + "output = '${SHOP_TOKEN}'")
    for pattern in (".env", "/.env", ".env*"):
        package(BASE.replace("[project]", f"[project]\nexclude = ['{pattern}']"))
    assert not caplog.text
    (tmp_path / "vars.txt").write_text("SHOP_TOKEN=1\nSHOP_KEY=1")
    egg = package(BASE.replace("[defaults]", "[defaults]\nenv_file = 'vars.txt'"))
    assert (egg.files, caplog.text) == (("settings.py",), "")
    login = "username = 'ops'\npassword = '${SHOP_TOKEN}'"
    package(BASE.replace("[defaults]", f"[defaults]\nenv_file = '.env'\n{login}"))
    assert "Every worker gets SHOP_TOKEN, which" in caplog.text


def test_the_login_of_an_index_is_not_for_the_workers(load, tmp_path, caplog):
    (tmp_path / "scrapy.cfg").write_text("[settings]\ndefault = settings")
    (tmp_path / "settings.py").touch()
    (tmp_path / "requirements.txt").write_text("-i https://ci:${KEY}@index.test/simple\nacme")
    (tmp_path / ".env").write_text("KEY=hunter2\nUV_INDEX_CORP_PASSWORD=hunter3")
    load(BASE)
    Fleet.load(tmp_path).package()
    assert not caplog.text
    load(BASE.replace("[defaults]", "[defaults]\nenv_file = '.env'"))
    Fleet.load(tmp_path).package()
    assert "Every worker gets KEY, UV_INDEX_CORP_PASSWORD, which" in caplog.text
