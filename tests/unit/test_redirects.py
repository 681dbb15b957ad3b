import pytest
from scrapy import Request

from fleet.worker.runtime.tracker import destination, was_sent_to_sign_in


@pytest.mark.parametrize(
    ("target", "shown", "is_sign_in"),
    [
        ("http://a.test/enter?next=%2Fshop%2F1", "http://a.test/enter", True),
        ("http://me:pw@a.test/Login.aspx;jsessionid=1?state=2#3", "http://a.test/Login.aspx", True),
        ("http://a.test/s/0123456789abcdef01234567/sign_in", "http://a.test/s/***/sign_in", True),
        ("http://a.test/item?id=1", "http://a.test/item", False),
        ("http://a.test/blog/how-to-login", "http://a.test/blog/how-to-login", False),
        ("https://www.a.test/shop/1/", None, False),
    ],
)
def test_where_a_redirect_ends(target, shown, is_sign_in):
    request = Request(target, meta={"redirect_urls": ["http://a.test/shop/1", "http://a.test/hop"]})
    assert (destination(request), was_sent_to_sign_in(request)) == (shown, is_sign_in)
