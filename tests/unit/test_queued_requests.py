"""Reading and fingerprinting requests without Scrapy."""

import pickle
import subprocess
import sys
from collections import OrderedDict

import pytest
from scrapy import FormRequest, Request
from scrapy_redis.dupefilter import RFPDupeFilter

from fleet.commands.queue import fingerprint
from fleet.crawls.queue import read_request
from tests.support.queues import URL, Touches


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_a_pickle_is_read_whole_or_cut_and_never_run(tmp_path, protocol):
    meta = {"trap": Touches(tmp_path / "ran"), "odd": [OrderedDict(a=1), {1}, (1, 2)], "depth": 3}
    request = FormRequest(URL, formdata={"a": "b"}, meta=meta, priority=-2)
    data = pickle.dumps(request.to_dict(), protocol)
    fields = read_request(data)
    assert (fields["url"], fields["method"], fields["priority"]) == (URL, "POST", -2)
    assert fields["meta"] == {"trap": None, "odd": None, "depth": 3}
    urls = [read_request(data[:length]).get("url") for length in range(len(data))]
    assert set(urls[:60]) == {None, URL}
    assert set(urls[60:]) == {URL}
    assert not (tmp_path / "ran").exists()


def test_the_fingerprint_is_that_of_scrapy_redis():
    real = RFPDupeFilter(None, "key").request_fingerprint
    for url in (
        "http://a.test",
        "HTTP://A.test:80/x/../y?b=2&a=1&c#part",
        "https://bücher.test/straße ö?q=ü+1&r=%e4",
        "http://u:p@[::1]:8080/%7e%2F|;p=1?x=[]",
    ):
        assert fingerprint(url) == real(Request(url))


def test_the_tools_do_not_import_scrapy():
    modules = ", ".join(f"fleet.cli.commands.{name}" for name in ("queue", "stop"))
    code = f"import sys, {modules}; sys.exit('scrapy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
