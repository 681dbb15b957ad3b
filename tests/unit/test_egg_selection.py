import json

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
    pkcs12,
)

from fleet.egg import adopt_egg, build_egg
from fleet.errors import UsageError
from fleet.inventory import Project
from tests.support.egg_projects import BASIC, build, extras, manifest, write, zipped


def empty(paths):
    return dict.fromkeys(paths.split(), "")


def test_secrets_and_leftovers_stay_out_quietly(tmp_path):
    files = empty("""
        .env shop/prod.env .git/config py/pyvenv.cfg py/lib/a.py c/conda-meta/h node_modules/a.js
        shop/__pycache__/a.pyc a.egg a.egg-info/PKG-INFO scrapyd.conf hosts.toml inventory.b.toml
        shop/a.log a.log.1 twistd.pid dump.rdb run/requests.seen shop/httpcache/a build/lib/a.py
        logs/a.txt items/a.jl dbs/shop.db _fleet/deployment.json
    """)
    project = Project("shop", write(tmp_path, BASIC | files))
    egg = build_egg(project, inventory_file=tmp_path / "hosts.toml")
    assert (extras(egg), egg.notes) == (set(), ())
    assert egg.left_out["py/"] == "virtual environment"


def test_keys_and_deployment_files_stay_out_unless_included_by_name(tmp_path):
    def saved(key, encoding=Encoding.PEM, form=PrivateFormat.PKCS8):
        return key.private_bytes(encoding, form, NoEncryption())

    curve, other = ec.generate_private_key(ec.SECP256R1()), rsa.generate_private_key(65537, 2048)
    secret = empty("terraform.tfstate infra/prod.tfvars docker-compose.prod.yml shop/A.KEY") | {
        "deploy": saved(curve, form=PrivateFormat.OpenSSH),
        "certs/both.pem": b"-----BEGIN CERTIFICATE-----\n" + b"A" * 100_000 + saved(other),
        "certs/a.bin": saved(other, Encoding.DER),
        "certs/b.bin": saved(curve, Encoding.DER, PrivateFormat.TraditionalOpenSSL),
        "certs/c.bin": pkcs12.serialize_key_and_certificates(b"c", curve, None, [], NoEncryption()),
        "notes.txt": saved(curve).decode().encode("utf-16"),
        "shop/account.json": json.dumps({"private_key": saved(curve).decode()}),
        "shop/old.bak": '{"version": 4, "terraform_version": "1.9.0"}',
    }
    harmless = {
        "certs/public.der": curve.public_key().public_bytes(
            Encoding.PEM, PublicFormat.SubjectPublicKeyInfo
        ),
        "README.md": "It begins with -----BEGIN PRIVATE KEY----- and must stay secret.",
        "shop/signing.py": f"KEY = {saved(curve)!r}",
    }
    egg = build(tmp_path, secret | harmless, include=("certs/",))
    assert extras(egg) == set(harmless)
    assert egg.left_out["deploy"] == "key material"
    assert "keys or deployment files: certs/a.bin, " in "".join(egg.notes)
    assert "deploy" in extras(build(tmp_path, include=("/deploy",)))
    assert build(tmp_path, exclude=tuple(secret)).notes == ()

    entry = {"EGG-INFO/entry_points.txt": "[scrapy]\nsettings = shop.settings"}
    ready_made = zipped(tmp_path / "a.egg", BASIC | entry | secret | harmless)
    assert extras(adopt_egg(ready_made, Project("shop", tmp_path))) == set(harmless)


def test_the_settings_module_can_be_chosen(tmp_path, monkeypatch):
    def module(**keys):
        return manifest(build(tmp_path, files, **keys))["settings"]

    files = empty("shop/eu.py shop/prod.py shop/own.py")
    files["scrapy.cfg"] = "[settings]\ndefault = shop.settings\neu = shop.eu"
    monkeypatch.setenv("SCRAPY_PROJECT", "eu")
    assert module() == "shop.eu"
    monkeypatch.setenv("SCRAPY_SETTINGS_MODULE", "shop.prod")
    assert (module(), module(settings_module="shop.own")) == ("shop.prod", "shop.own")
    with pytest.raises(UsageError, match=r"'shop\.none' is not among"):
        module(settings_module="shop.none")


def test_another_fleets_inventory_stays_out_under_any_name(tmp_path):
    inventory = "[project]\n[redis]  # live\npassword = 'hunter2'\n[hosts.a]\n"
    files = {"deploy/prod.toml": inventory, "shop/config.toml": "[redis]\n[hosts.a]\n"}
    files["staging.toml"] = "extends = 'deploy/prod.toml'\n[redis]\npassword = 'hunter2'\n"
    assert extras(build(tmp_path, files)) == {"shop/config.toml"}


def test_another_environments_variables_stay_out(tmp_path):
    files = empty("env.qa deploy/qa.txt prod.env.local env.txt")
    files["qa.toml"] = "extends = 'a.toml'\n[defaults]\nenv_file = 'env.qa'\n"
    files["deploy/z.toml"] = "extends = 'a.toml'\n[hosts]\na = { env_file = 'qa.txt' }\n"
    files |= empty("eu.vars base.vars") | {"a.toml": "[defaults]\nenv_file = 'base.vars'\n"}
    files["eu.toml"] = "extends = 'eu.toml'\n[defaults]\nenv_file = '${UNSET:-eu.vars}'\n"
    assert extras(build(tmp_path, files)) == {"env.txt"}


def test_a_folder_with_a_placeholder_ships_without_its_output(tmp_path):
    kept = {"output/.gitkeep", "shop/cache/.keep", "logs/pages/raw/.gitkeep"}
    files = empty("output/a.txt logs/pages/a.txt .venv/.gitkeep tests/.gitkeep logs/.a/.keep")
    files |= dict.fromkeys([*kept, "logs/old/.gitkeep"], "")
    assert extras(build(tmp_path, files, exclude=("tests/", "old/"))) == kept


def test_data_and_helpers_ship(tmp_path):
    files = empty("""
        helper.py items/product.py agents.txt data/cities.csv shop/data/items.json shop/zips.json
        shop/logs/__init__.py
    """) | {"old.py": "print 'Python 2'"}
    egg = build(tmp_path, files)
    assert (extras(egg), egg.notes) == (set(files), ())


@pytest.mark.parametrize(
    ("source", "output"),
    [
        ("FEEDS = {'data/a.json': {}}", "data/a.json"),
        ("FEEDS = {'data/%(name)s-%(time)s.csv': {}}", "data/a-1.csv"),
        ("class S: custom_settings = {'FEED_URI': 'file://data/a.jl'}", "data/a.jl"),
        ("settings.set('LOG_FILE', 'a.txt')", "a.txt"),
        ("IMAGES_STORE = './pictures/'", "pictures/full/a.jpg"),
        ("B = Path(__file__).resolve().parents[1]\nFILES_STORE = str(B / 'pdf')", "pdf/a.pdf"),
        ("open(os.path.join(os.path.dirname(__file__), 'seen.txt'), 'a')", "shop/seen.txt"),
        ("self.path = 'a.json'\ncodecs.open(self.path, mode='wb')", "a.json"),
        ("Path(f'page-{n}.html').write_bytes(b)", "page-1.html"),
        ("Path('a.txt').open('w')", "a.txt"),
        ("open(f'{name}.json', 'w'); open(anything, 'w')", "a.json"),
    ],
)
def test_what_the_source_writes_is_output(tmp_path, source, output):
    files = {"shop/settings.py": source} | empty(f"{output} data/cities.json agents.txt")
    assert extras(build(tmp_path, files)) == {"data/cities.json", "agents.txt"}


@pytest.mark.parametrize("path", ["quotes.json", "shop/results_2.csv", "shop/cache.bin"])
def test_a_guess_is_told_and_can_be_overruled(tmp_path, path):
    files = {path: "", ".gitignore": "*.bin\nsettings.py\n!\n"}
    guessed = build(tmp_path, files)
    assert extras(guessed) == set()
    assert f'include = ["/{path}"]' in guessed.notes[0]
    assert extras(build(tmp_path, files, include=(f"/{path}",))) == {path}
    assert build(tmp_path, files, exclude=(path,)).notes == ()
    assert extras(build(tmp_path, files | {"shop/settings.py": f"open('{path}')"})) == {path}


def test_output_that_is_also_read_is_told(tmp_path):
    source = "open('ids.txt', 'w'); open('ids.txt'); open('output/seeds.csv')"
    egg = build(tmp_path, {"shop/settings.py": source} | empty("ids.txt output/seeds.csv"))
    assert "ids.txt, output/" in egg.notes[0]


@pytest.mark.parametrize(
    ("include", "exclude", "shipped"),
    [
        ("", "data/", ""),
        ("data/a.csv", "data/", "data/a.csv"),
        ("data/", "b.csv", "data/a.csv"),
        ("a.csv", "*.csv", "data/a.csv"),
        ("", "data/** !data/a.csv", "data/a.csv"),
        ("*.csv", "data/b.csv", "data/a.csv output/c.csv"),
        ("output/ .config/d.csv", "data/", "output/c.csv .config/d.csv"),
        (".config/ data/.env", "*/[ab].csv", ".config/d.csv data/.env"),
    ],
)
def test_the_closest_pattern_has_the_last_word(tmp_path, include, exclude, shipped):
    files = empty("data/a.csv data/b.csv data/.env output/c.csv .config/d.csv")
    egg = build(tmp_path, files, include=include.split(), exclude=exclude.split())
    assert extras(egg) == set(shipped.split())


@pytest.mark.parametrize(("pattern", "message"), [("shop/", "left out with shop/"), ("!", "bad")])
def test_unusable_patterns(tmp_path, pattern, message):
    with pytest.raises(UsageError, match=message):
        build(tmp_path, exclude=(pattern,))
