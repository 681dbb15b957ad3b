"""Reading rate limits, Retry-After and proxies."""

import pytest
from scrapy.http import Response

from fleet.inventory.spiders import parse_rate
from fleet.worker.runtime.sites import retry_after
from fleet.worker.secrets import Secrets


@pytest.mark.parametrize("login", ["ops:k%40y", "k%40y:", "k%40y", "me@corp.test:k%40y"])
def test_a_worker_masks_a_proxys_secret_by_itself(login):
    secrets = {"proxy": f"http://{login}@proxy:1", "dsn": "postgresql://sent@db/as"}
    uploaded = {"redis_url": "redis://ops@a:1", "secrets": secrets}
    assert Secrets(uploaded).mask("ops sent k@y as k%40y") == "ops sent *** as ***"


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        ("7", 7),
        ("Wed, 21 Oct 2015 07:28:30 GMT", 30),
        ("Wed, 21 Oct 2015 07:00:00 GMT", 0),
        ("Wed, 21 Oct 99999999999 07:00:00 GMT", 0),
        ("-1", 0),
        ("nan", 0),
        ("soon", 0),
    ],
)
def test_retry_after_is_seconds_or_a_date_by_the_sites_clock(value, seconds):
    headers = {"Retry-After": value, "Date": "Wed, 21 Oct 2015 07:28:00 GMT"}
    assert retry_after(Response("http://localhost/", headers=headers)) == seconds


@pytest.mark.parametrize(
    ("keys", "arguments", "message"),
    [
        ({"rate_limit": 0}, (), "spiders.tree.rate_limit must be a number"),
        ({"rate_limits": {"example": {"com": 2}}}, (), "Put a domain in quotes"),
        ({"rate_limits": {"http://a.example": 2}}, (), "with no scheme"),
        ({"proxy": "socks4://ops:hunter2@localhost:1"}, (), "spiders.tree.proxy is not a URL"),
        ({}, ("nan",), "is not a rate"),
        ({}, ("1", "--domain", "a.example:80"), "is not a domain"),
        ({}, ("1", "--reset"), "takes no rate"),
    ],
)
def test_bad_limits_and_proxies_are_refused(offline, keys, arguments, message):
    offline.config["spiders"]["tree"] = keys
    output = offline.run("throttle", "tree", *arguments, exit=2, columns=200).output
    assert message in output
    assert "hunter2" not in output


def test_unlimited_and_off_both_lift_a_limit():
    assert [parse_rate(word) for word in ("unlimited", "Unlimited", "off", "on")] == [0, 0, 0, None]
