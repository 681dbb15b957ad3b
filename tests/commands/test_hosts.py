"""Hosts behind authentication, TLS and proxies."""

import ssl

import requests
import trustme

from fleet.local.servers import free_port
from tests.support.web import Reply


def proxy_to(port, prefix, after=lambda request, reply: reply):
    def respond(request):
        if not request.path.startswith(prefix):
            return Reply("Not found", 404)
        upstream = requests.request(
            request.command,
            f"http://127.0.0.1:{port}{request.path.removeprefix(prefix)}",
            data=request.body,
            headers=dict(request.headers),
            timeout=60,
        )
        length = {"Content-Length": upstream.headers["Content-Length"]}
        return after(request, Reply(upstream.content, upstream.status_code, length))

    return respond


def private_tls(folder):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    return context


def test_a_host_behind_auth_tls_and_a_prefix(rig, servers, web, tmp_path, monkeypatch):
    host = servers.host("guarded", warm=True, username="ops", password="pä55 word")
    proxy = web(proxy_to(host.port, "/scrapyd/one"), private_tls(tmp_path))
    rig.config["hosts"] = {"guarded": {"url": f"{proxy.url}/scrapyd/one/"}}
    assert "TLS with" in rig.run("status", exit=3).stdout
    rig.config["defaults"] = {"ca_file": "ca.pem", "username": "ops", "password": "wrong"}
    assert "401" in rig.run("status", exit=3).stdout

    monkeypatch.setenv("SCRAPYD_SECRET", "pä55 word")
    rig.config["defaults"]["password"] = "${SCRAPYD_SECRET}"
    rig.config["redis"]["worker_url"] = f"redis://127.0.0.1:{free_port()}"
    rig.run("deploy")
    # The reason is only in the job's log, which lies behind the prefix too.
    assert "cannot use Redis" in rig.run("start", "tree", exit=1).stderr


def test_credentials_from_netrc(rig, servers, tmp_path, monkeypatch):
    rig.keep_hosts()
    rig.add_host(servers.host("guarded", warm=True, username="ops", password="s3cret"))
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login ops password s3cret\n")
    rig.run("status", exit=3)
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    rig.run("status")


def test_a_lost_answer_to_schedule_does_not_double_a_worker(lab, web):
    def lose_schedule(request, reply):
        return None if "schedule" in request.path else reply

    lab.keep_hosts("a")
    lab.config["hosts"]["a"]["url"] = web(proxy_to(lab.servers["a"].port, "", lose_schedule)).url
    lab.start("tree")
    assert len(lab.pids("a")) == 1


def test_a_worker_closes_even_if_its_signal_is_lost(lab, web):
    lab.keep_hosts("a")
    lab.start("tree")
    forward = proxy_to(lab.servers["a"].port, "")
    proxy = web(lambda request: Reply("", 502) if "cancel" in request.path else forward(request))
    lab.config["hosts"]["a"]["url"] = proxy.url
    lab.run("stop", exit=1)
    lab.run("stop")
    assert not lab.pids("a")


def test_loopback_hosts_bypass_the_shells_proxy(rig, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    result = rig.run("status", exit=None)
    monkeypatch.delenv("http_proxy")
    assert result.exit_code == 0
