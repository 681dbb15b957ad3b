"""Each way of not reaching a host."""

import socket

from fleet.local.servers import free_port
from tests.support.web import Reply


def test_each_failure_has_its_own_message(rig, web):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        urls = {
            "refused the connection": f"http://127.0.0.1:{free_port()}",
            "timed out after 0.5 s": f"http://127.0.0.1:{silent.getsockname()[1]}",
            "is not Scrapyd: it answered HTTP 200": web(lambda _: Reply("<h1>Welcome")).url,
            "without Scrapyd's JSON": web(lambda _: Reply('{"status": "ok"}')).url,
            "a redirect to /login": web(lambda _: Reply("", 302, {"Location": "/login"})).url,
            "answered 502": web(lambda _: Reply("Bad gateway", 502)).url,
            "closed the connection": web(lambda _: None).url,
        }
        rig.config["hosts"] = {name: {"url": url, "timeout": 30} for name, url in urls.items()}
        rig.config["hosts"]["timed out after 0.5 s"]["timeout"] = 0.5
        hosts = rig.json("status", exit=3)["hosts"]
    assert [host for host in hosts if host["name"] not in host["error"]] == []
    assert {(host["reachable"], host["running"]) for host in hosts} == {(False, None)}
