"""What the Lua scripts can read, and which of Redis's errors are worth waiting out."""

import json

import pytest
import redis
from hypothesis import given
from hypothesis import strategies as st

from fleet.local.servers import free_port
from fleet.store.client import scripts
from fleet.store.client.connection import connect, is_outage
from tests.support.servers import not_on_kvrocks

WRITE = "return redis.call('SET', KEYS[1], 1)"


def test_lua_reads_any_text_in_json_as_the_client_would_send_it(shared_redis):
    source = scripts._included("json") + " return {cjson.decode(ARGV[1]), ARGV[2]}"
    pieces = ["\ud83d", "\ude00", "😀", "\\", "ud83d", "\\ude00", '"', "é", "%1"]

    @given(st.lists(st.sampled_from(pieces)).map("".join))
    def check(text):
        decoded, sent = client.eval(source, 0, json.dumps(text), json.loads(json.dumps(text)))
        assert decoded == sent

    with connect(f"redis://127.0.0.1:{shared_redis.port}", 5) as client:
        check()


def error_of(client, source):
    with pytest.raises(redis.RedisError) as raised:
        client.eval(source, 1, "key")
    return raised.value


def test_a_scripts_own_error_is_no_outage(redis_client):
    redis_client.rpush("key", 1)
    sources = ("cjson.decode('{')", "return nil + 1", "redis.call('GET', KEYS[1])", "not Lua")
    assert not any(is_outage(error_of(redis_client, source)) for source in sources)


@not_on_kvrocks("has no maxmemory")
def test_a_redis_that_takes_no_writes_for_now_is_an_outage(servers):
    with redis.Redis(port=servers.redis().port) as client:
        binds_scripts = not client.info()["redis_version"].startswith("6.")
        for name in ("maxmemory", *["min-replicas-to-write"] * binds_scripts):
            client.config_set(name, 1)
            assert is_outage(error_of(client, WRITE))
            client.config_set(name, 0)
        client.replicaof("127.0.0.1", free_port())
        assert is_outage(error_of(client, WRITE))
        client.config_set("replica-serve-stale-data", "no")
        assert is_outage(error_of(client, WRITE))
