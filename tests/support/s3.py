"""A real S3 server on loopback: Garage, which scripts/install-s3 installs."""

import os
import secrets
import subprocess

import obstore
from obstore.store import S3Store

from fleet.local.process import launch
from fleet.local.servers import free_port
from tests.support.databases import program
from tests.support.waiting import wait_for

BUCKET = "shop"
# It has no peers to find, and sends traces only if it is given an address for them.
_CONFIG = """
metadata_dir = "{folder}/meta"
data_dir = "{folder}/data"
db_engine = "sqlite"
replication_factor = 1
rpc_bind_addr = "127.0.0.1:{rpc_port}"
rpc_public_addr = "127.0.0.1:{rpc_port}"
rpc_secret = "{rpc_secret}"

[s3_api]
s3_region = "garage"
api_bind_addr = "127.0.0.1:{port}"
"""


class S3:
    """`table` is the inventory's [storage]. Its keys keep a client from asking for a role's."""

    def __init__(self, folder):
        garage, port = program("garage", "scripts/install-s3"), free_port()
        values = {"rpc_port": free_port(), "rpc_secret": secrets.token_hex(32)}
        (config := folder / "garage.toml").write_text(
            _CONFIG.format(**values, port=port, folder=folder)
        )
        self._command = [garage, "-c", str(config)]
        self.table = {
            "url": f"s3://{BUCKET}/some/prefix",
            "endpoint": f"http://127.0.0.1:{port}",
            "region": "garage",
            "access_key": f"GK{secrets.token_hex(12)}",
            "secret_key": secrets.token_hex(32),
        }
        command, log = [*self._command, "server"], folder / "garage.log"
        self.server = launch("s3", port, command, log, os.environ, "S3 API server listening")

    def make_bucket(self):
        key, secret = self.table["access_key"], self.table["secret_key"]
        self.server.wait_ready()
        wait_for(lambda: self._garage("status", check=False))
        node = self._garage("node", "id", "--quiet").partition("@")[0]
        self._garage("layout", "assign", "--zone", "here", "--capacity", "1G", node)
        self._garage("layout", "apply", "--version", "1")
        self._garage("bucket", "create", BUCKET)
        self._garage("key", "import", "--yes", key, secret)
        self._garage("bucket", "allow", "--read", "--write", "--key", key, BUCKET)

    def make_read_only_bucket(self, name):
        self._garage("bucket", "create", name)
        self._garage("bucket", "allow", "--read", "--key", self.table["access_key"], name)

    def objects(self):
        names = {"access_key": "access_key_id", "secret_key": "secret_access_key"}
        names["endpoint"] = "aws_endpoint_url_s3"
        config = {names.get(k, k): value for k, value in self.table.items() if k != "url"}
        store = S3Store(BUCKET, config=config, client_options={"allow_http": True})
        return [each["path"] for each in obstore.list(store).collect()]

    def close(self):
        self.server.stop(grace=0)

    def _garage(self, *args, check=True):
        ended = subprocess.run([*self._command, *args], capture_output=True, text=True, timeout=60)
        assert not (check and ended.returncode), ended.stderr
        return ended.stdout
