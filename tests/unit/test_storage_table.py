"""The inventory's [storage] table."""

import pytest

from fleet.errors import UsageError
from fleet.inventory import load_inventory
from fleet.specs import deployment_for

S3 = {"url": "s3://shop"}


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"url": "/mnt/shared"}, "needs its whole path"),
        ({"url": "file://shared"}, "needs its whole path"),
        ({"url": "gs://shop"}, "is not a URL like s3://"),
        ({"url": "s3://key:hunter2@shop"}, "credentials go in access_key"),
        ({"max_size": 256}, "Give it a unit"),
        ({"max_size": "1 kB"}, 'at least "100 kB"'),
        ({"endpoint": "https://s3.test"}, "storage.endpoint is only for S3"),
        (S3 | {"endpoint": "s3.test"}, "is not a URL like https://"),
        (S3 | {"endpoint": "https://key:hunter2@s3.test"}, "has credentials"),
        (S3 | {"access_key": "me"}, "storage.secret_key is missing"),
        (S3 | {"access_key": "a\nb", "secret_key": "hunter2"}, "access_key has a space or"),
        ({"size": "1 GB"}, "storage.size is not a known key"),
    ],
)
def test_what_the_table_refuses(offline, keys, complaint):
    offline.config["storage"] = keys
    with pytest.raises(UsageError) as raised:
        load_inventory(offline.inventory)
    assert complaint in str(raised.value)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("typed", "size"), [("256 MB", 256e6), ("1.5gb", 1.5e9), ("2GiB", 2**31), (" 500M ", 500e6)]
)
def test_sizes_and_urls_as_people_type_them(offline, typed, size):
    offline.config["storage"] = {"url": " S3://shop/a/b/ ", "max_size": typed}
    storage = load_inventory(offline.inventory).storage
    assert (storage.url, storage.max_size) == ("s3://shop/a/b", size)


def test_the_key_is_a_secret_that_only_a_deploy_must_have(offline, monkeypatch):
    offline.config["storage"] = S3 | {"access_key": "me", "secret_key": "${S3_SECRET}"}
    inventory = load_inventory(offline.inventory)
    with pytest.raises(UsageError, match="S3_SECRET"):
        deployment_for(inventory, inventory.hosts[0], "1")

    monkeypatch.setenv("S3_SECRET", "hunter2hunter2")
    inventory = load_inventory(offline.inventory)
    assert "hunter2" not in repr(inventory) + inventory.redact("it is hunter2hunter2")
    assert "hunter2hunter2" in deployment_for(inventory, inventory.hosts[0], "1")["masked"]
