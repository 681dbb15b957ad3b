"""A crawl through a real SOCKS server, which connects from 127.0.0.2 so that sites can tell."""

import os
import ssl
import subprocess
from urllib.parse import quote

import trustme

from fleet.local.process import launch
from fleet.local.servers import free_port
from tests.support.databases import program
from tests.support.servers import HOST_PYTHON
from tests.support.site import links

PASSWORD = "hunter/2@é"
HOSTS_HAVE_SOCKS = "from scrapy.core.downloader.handlers._httpx import socksio"


def test_a_host_crawls_through_the_proxy_or_says_what_to_install(rig, servers, web, tmp_path):
    port, seen = free_port(), []
    command = [program("microsocks", "scripts/install-socks"), "-i", "127.0.0.1", "-p", str(port)]
    command += ["-b", "127.0.0.2", "-u", "ops", "-P", PASSWORD]
    # It prints nothing when it is ready, and a worker takes far longer to start.
    servers.adopt(launch("socks", port, command, tmp_path / "socks.log", os.environ, ""))

    def respond(request):
        seen.append((request.client_address[0], request.headers["Proxy-Authorization"]))
        return links("/0", "/1")

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(tls)
    sites = [web(respond).url, web(respond, tls).url]
    rig.config["defaults"] = {"proxy": f"socks5://ops:{quote(PASSWORD, '')}@127.0.0.1:{port}"}
    rig.write("lab/bare.py", "import sys\nsys.modules['socksio'] = None\nclass Host: pass")
    rig.config["hosts"]["b"]["settings"] = {"EXTENSIONS": {"lab.bare.Host": 0}}
    rig.run("deploy")

    seeds = [f"--url={site}/0" for site in sites]
    started = rig.start("tree", *seeds, "-s", "LOG_LEVEL=DEBUG", exit=None, columns=300)
    assert "pip install 'scrapy>=2.17' 'httpx2[socks]'" in started.stdout
    if subprocess.run([HOST_PYTHON, "-c", HOSTS_HAVE_SOCKS], capture_output=True).returncode:
        assert (started.exit_code, seen) == (1, [])
        return
    assert started.exit_code == 3
    rig.run("wait", "tree", "--timeout", 90)
    assert set(rig.crawled()) == {f"{site}/{n}" for site in sites for n in (0, 1)}
    assert set(seen) == {("127.0.0.2", None)}
    [job] = rig.jobs("a")
    assert "hunter" not in repr([job, rig.log("a", "tree", job["id"])])
