"""A test's own folder in the S3 server's bucket, read with another client than fleet's."""

import secrets
from functools import cache

import pytest

from tests.support.item_rig import read
from tests.support.s3 import BUCKET


@cache
def client_of(s3):
    import boto3

    return boto3.client(
        "s3",
        endpoint_url=s3.table["endpoint"],
        region_name=s3.table["region"],
        aws_access_key_id=s3.table["access_key"],
        aws_secret_access_key=s3.table["secret_key"],
    )


class S3Folder:
    def __init__(self, s3, scratch):
        self.client, self._s3, self._scratch = client_of(s3), s3, scratch
        self.prefix = f"out-{secrets.token_hex(4)}/"
        self.url = f"s3://{BUCKET}/{self.prefix}"

    @property
    def variables(self):
        table = self._s3.table
        return {
            "AWS_ENDPOINT_URL": table["endpoint"],
            "AWS_REGION": table["region"],
            "AWS_ACCESS_KEY_ID": table["access_key"],
            "AWS_SECRET_ACCESS_KEY": table["secret_key"],
        }

    def names(self):
        listed = self.client.list_objects_v2(Bucket=BUCKET, Prefix=self.prefix)
        return sorted(each["Key"].removeprefix(self.prefix) for each in listed.get("Contents", []))

    def get(self, name):
        return self.client.get_object(Bucket=BUCKET, Key=self.prefix + name)["Body"].read()

    def put(self, name, data):
        self.client.put_object(Bucket=BUCKET, Key=self.prefix + name, Body=data)

    def delete(self, *names):
        for name in names:
            self.client.delete_object(Bucket=BUCKET, Key=self.prefix + name)

    def fetch(self, name):
        (file := self._scratch / name.rpartition("/")[2]).write_bytes(self.get(name))
        return file

    def rows(self, name):
        return read(self.fetch(name))


@pytest.fixture
def folder(s3, tmp_path_factory, monkeypatch):
    """The environment leads to its server."""
    folder = S3Folder(s3, tmp_path_factory.mktemp("fetched"))
    for name, value in folder.variables.items():
        monkeypatch.setenv(name, value)
    yield folder
    folder.delete(*folder.names())
