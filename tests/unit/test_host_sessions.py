"""What a host's session takes from the environment, and whom it trusts."""

import ssl

import pytest
import trustme

from fleet.inventory import Host
from fleet.scrapyd import HostError, Scrapyd
from fleet.scrapyd.transport import open_session
from tests.support.web import Reply


@pytest.fixture
def tls_host(web, tmp_path):
    def start(name, certified_as="127.0.0.1"):
        authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert(certified_as).configure_cert(context)
        authority.cert_pem.write_to_path(tmp_path / name)
        server = web(lambda _: Reply('{"status": "ok", "versions": ["1"]}'), context)
        return server.url, tmp_path / name

    return start


def versions(url, ca_file=None):
    return Scrapyd(Host("a", url, ca_file=ca_file), "lab").versions()


def test_each_host_trusts_only_its_own_authority(tls_host):
    (url, ca_file), (other_url, other_ca_file) = tls_host("one.pem"), tls_host("other.pem")
    assert versions(url, ca_file) == versions(other_url, other_ca_file) == ["1"]
    for wrong in (other_ca_file, None):
        with pytest.raises(HostError, match="TLS with"):
            versions(url, wrong)


def test_a_certificate_for_another_name_is_refused(tls_host):
    with pytest.raises(HostError, match="mismatch"):
        versions(*tls_host("ca.pem", certified_as="localhost"))


def test_the_environments_bundle_is_used_and_a_broken_one_is_explained(tls_host, monkeypatch):
    url, ca_file = tls_host("ca.pem")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(ca_file))
    assert versions(url) == ["1"]
    broken = ca_file.with_name("broken.pem")
    broken.write_text("not a certificate")
    with pytest.raises(HostError, match="TLS with"):
        versions(url, broken)


@pytest.mark.parametrize(
    ("name", "proxied"), [("far.invalid", True), ("near.invalid", False), ("localhost", False)]
)
def test_which_hosts_go_through_the_shells_proxy(name, proxied, monkeypatch):
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:1")
    monkeypatch.setenv("no_proxy", "near.invalid")
    assert ("http" in open_session(Host("a", f"http://{name}:6800")).proxies) == proxied


def test_a_discovered_host_is_called_at_its_address_and_trusted_by_its_name(tls_host):
    url, ca_file = tls_host("ca.pem", certified_as="pool.test")

    def discovered(name):
        host = Host("a", url, ca_file=ca_file, dns_url=url.replace("127.0.0.1", name))
        return Scrapyd(host, "lab")

    assert discovered("pool.test").versions() == ["1"]
    with pytest.raises(HostError, match="mismatch"):
        discovered("other.test").versions()
