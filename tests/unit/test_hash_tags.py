from types import SimpleNamespace

from scrapy.settings import Settings

from fleet.store.names import is_tagged
from fleet.worker.compat.redis_components import start_keys
from fleet.worker.startup.settings import tag_keys


def test_on_a_cluster_every_start_key_of_a_list_is_tagged():
    unbuilt = SimpleNamespace(name="walk", redis_key=["%(name)s:urgent", "backlog"])
    built = SimpleNamespace(name="walk", redis_key="urgent", _redis_keys=["urgent", "backlog"])
    settings = Settings({"REDIS_START_URLS_KEY": ["urgent", "backlog"]})
    for spider in (unbuilt, built):
        tag_keys(spider, settings)
    for keys in (start_keys(unbuilt), start_keys(built), settings["REDIS_START_URLS_KEY"]):
        assert [is_tagged(key, "walk") for key in keys] == [True, True]
    assert built.redis_key == start_keys(built)[0]
