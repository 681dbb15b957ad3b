"""schema.toml, the loader and `fleet init`'s template agree."""

import re
import tomllib
from collections import defaultdict
from pathlib import Path

import pytest
import trustme

from fleet.inventory import load_inventory
from fleet.inventory import schema as schema_module
from fleet.inventory.schema import keys_of, schema
from fleet.inventory.table import Table
from fleet.scaffold import draft_for_sample
from fleet.scaffold.files import render
from scripts.docgen.inventory import INTRODUCTION, MODELS

TEXT = Path(schema_module.__file__).with_suffix(".toml").read_text()
# Leaving out either set of keys makes the examples a valid inventory.
EXCLUSIVE = (
    "extends cluster nodes recrawl_after apprise spider fresh close_when_done",
    "sentinels master sentinel_username sentinel_password dupefilter dupefilter_capacity "
    "dupefilter_error_rate webhook start_key queue_key dupefilter_key items_key "
    "command spiders each retries changes priority time_limit full extends discover",
)


@pytest.fixture
def file(tmp_path, monkeypatch):
    for name in re.findall(r"\$\{(\w+)\}", TEXT):
        monkeypatch.setenv(name, "http://127.0.0.1:1/" if "WEBHOOK" in name else "hunter2")
    authority = trustme.CA()
    client = authority.issue_cert("client")
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    client.cert_chain_pems[0].write_to_path(tmp_path / "client.pem")
    client.private_key_pem.write_to_path(tmp_path / "client.key")
    for name in (".env", "myspider.env"):
        (tmp_path / name).touch()
    return tmp_path / "inventory.toml"


def test_the_loader_reads_exactly_the_schemas_keys_and_accepts_their_examples(file, monkeypatch):
    read = defaultdict(set)

    get = Table._get

    def watched(table, key, *expected):
        name, *inner = table._layers[-1].path.split(".")[:-1] or [""]
        if name and len(inner) == (name in ("hosts", "spiders", "schedules", "alerts")):
            read[name].add(key)
        return get(table, key, *expected)

    monkeypatch.setattr(Table, "_get", watched)
    for left_out in EXCLUSIVE:
        lines = [line.code for line in schema() if line.key not in left_out.split()]
        text = "\n".join(lines).replace("proxy.example/", "localhost/")
        file.write_text(text.replace("redis://", "rediss://"))
        load_inventory(file)

    expected = {table: keys_of(table) for table in MODELS}
    expected["hosts"] |= expected["defaults"] - {"expect", "keep_pages"}
    read["defaults"].remove("groups")  # Read along with a host's other fields, but refused there.
    assert read == expected


def test_the_schema_is_read_as_toml_reads_it():
    tables = tomllib.loads(TEXT)
    assert list(tables) == ["extends", *MODELS]
    assert tomllib.loads("\n".join(line.code for line in schema())) == tables
    assert all(line.above for line in schema())


def test_the_references_example_loads(file):
    file.write_text(re.search(r"```toml\n(.*?)```", INTRODUCTION, re.DOTALL)[1])
    assert [host.workers for host in load_inventory(file).hosts] == [1, 4]


def test_the_template_loads_with_its_examples_switched_on(file):
    text = render(draft_for_sample())
    file.write_text(text)
    assert not load_inventory(file).spiders
    file.write_text(re.sub(r"(?m)^# (\[|\w+ = )", r"\1", text))
    inventory = load_inventory(file)
    assert inventory.spiders["myspider"].args == {"category": "news"}
    assert [(host.username, host.groups) for host in inventory.hosts] == [("ops", ("eu",))] * 3
