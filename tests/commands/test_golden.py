"""The JSON of every command, against tests/golden. The README there says how to change it."""

import json
from urllib.parse import urlsplit

import pytest
import requests

from fleet.local.servers import free_port
from tests.support.golden import Golden
from tests.support.rig import Rig
from tests.support.site import links
from tests.support.waiting import wait_for
from tests.support.web import Reply


@pytest.fixture
def shop(shared, rig, site, tmp_path):
    """The shop project, and a site of five pages, of which one is broken."""
    site.routes = {f"/{page}": links() for page in (1, 2, 3)}
    site.routes |= {"/0": links("/1", "/2", "/3", "/broken"), "/broken": Reply(status=404)}
    shop = Rig(tmp_path / "shop", rig.name, *shared, project="shop")
    yield shop
    shop.end_commands()


@pytest.fixture
def golden(shop, site, tmp_path):
    ports = {name: server.port for name, server in shop.servers.items()}
    ports |= {"redis": urlsplit(shop.redis_url).port, "site": urlsplit(site.url).port}
    names = {f"127.0.0.1:{port}": f"<{name}>" for name, port in ports.items()}
    return Golden(shop, names | {str(tmp_path): "<folder>", shop.name: "<project>"})


def test_a_lasting_crawl(shop, site, golden, tmp_path):
    shop.config["spiders"]["lasting"] = {"rate_limits": {"example.com": 2}}
    golden.check("error", "start", "lasting", exit=1)
    golden.check("deploy-dry-run", "deploy", "--dry-run")
    golden.check("deploy", "deploy")
    golden.check("seed-dry-run", "seed", "lasting", "--url", site.seed, "--meta=a=b", "--dry-run")
    site.hold("/0")
    golden.check("start", "start", "lasting", "--url", site.seed, "--max-pages=1", "--host=a")
    site.release()
    golden.check("wait-page-limit", "wait", "lasting", "--timeout=60")
    golden.check("queue", "queue", "lasting")
    golden.check("exclude", "exclude", "lasting", "--match", "/3$")
    golden.check("throttle", "throttle", "lasting", 100, "--domain=example.org")
    golden.check("start-wait", "start", "lasting", "--host=a", "--wait", "--timeout=60")

    def has_reported():
        [worker] = shop.spider("lasting")["by_worker"]
        figures = {"pages": 3, "items": 2, "failed": 1, "in_flight": 0}
        return figures.items() <= worker["heartbeat"].items()

    wait_for(has_reported)
    golden.check("status", "status")
    golden.check("jobs", "jobs", "lasting")
    golden.check("sites", "sites", "lasting")
    golden.check("failed", "failed", "lasting")
    golden.check("logs", "logs", "lasting", "--grep", "No price")
    golden.check("logs-errors", "logs", "lasting", "--errors", "--grep", "No price")
    golden.check("items", "items", "lasting")
    golden.check("doctor", "doctor", "lasting")
    dashboard = json.loads(shop.spawn("dashboard", "--port=0", "--json").stdout.readline())
    golden.compare("dashboard", dashboard)
    status = requests.get(f"{dashboard['url'].rstrip('/')}/api/status", timeout=60)
    golden.compare("status", status.json())
    shop.end_commands()
    golden.check("items-drain", "items", "lasting", "--drain", "-o", tmp_path / "items.csv")

    shop.append("shop/settings.py", "CHANGED = True")
    shop.run("deploy")
    golden.check("releases", "releases")
    golden.check("restart", "restart", "lasting", "--observe=0")
    golden.check("rollback", "rollback")
    golden.check("stop", "stop", "lasting")
    golden.check("retry", "retry", "lasting")
    golden.check("forget", "forget", "lasting", f"{site.url}/1", f"{site.url}/unseen")
    golden.check("seed", "seed", "lasting", "--url", f"{site.url}/1", "--url", f"{site.url}/1")
    golden.check("runs-of-start", "runs", "lasting")
    golden.check("reset", "reset", "lasting", "--yes")
    golden.check("undeploy", "undeploy", "--yes")
    golden.assert_unchanged()


def test_finite_runs(shop, site, golden, tmp_path):
    shop.keep_hosts("a")
    shop.run("deploy")
    finite = ("finite", "-a", f"url={site.seed}")
    golden.check("try", "try", *finite)
    shop.config["spiders"]["finite"] = {"expect": {"max_failed": 0.5, "filled": {"price": 0.5}}}
    golden.check("run", "run", *finite)
    golden.check("items-run", "items", "--run=last")
    golden.check("failed-run", "failed", "--run=last")
    golden.check("pages", "pages", "--run=last")
    golden.check("pages-url", "pages", "--run=last", "--url", f"{site.url}/broken")
    golden.check("sites-run", "sites", "--run=last")

    shop.config["spiders"]["finite"]["expect"]["filled"]["price"] = 1
    golden.check("run-detach", "run", *finite, "-o", tmp_path / "out.jsonl", "--detach")
    golden.check("status-queued-run", "status", "finite")
    golden.check("wait-run", "wait", "--run=last", "--timeout=60", exit=5)
    golden.check("runs-run", "runs", "--run=last", exit=None)
    golden.check("runs-accept", "runs", "--accept=last")

    shop.run("run", *finite, "--detach")
    golden.check("stop-run", "stop", "--run=last")
    golden.check("runs", "runs")
    golden.check("reset-run", "reset", "--run=last", "--yes")
    golden.assert_unchanged()


def test_the_supervisor(shop, site, golden, web):
    shop.keep_hosts("a")
    shop.run("deploy")
    site.hold("/0")
    shop.run("start", "lasting", "--url", site.seed)
    wait_for(lambda: site.waiting)
    shop.kill_workers("a")
    shop.config["schedules"] = {"yearly": {"command": "run", "spider": "finite", "cron": "@yearly"}}
    shop.config["schedules"]["yearly"]["catch_up"] = 1
    shop.config["alerts"] = {"ops": {"webhook": web(lambda request: Reply()).url}}
    golden.check("supervise-once", "supervise", "--once")
    golden.check("supervise-test-alerts", "supervise", "--test-alerts")
    golden.check("schedules", "schedules")
    golden.assert_unchanged()


def test_setting_up(shop, golden):
    shop.config["redis"] = {"url": f"redis://127.0.0.1:{free_port()}/0"}
    shop.config["hosts"] = {"a": {"url": f"http://127.0.0.1:{free_port()}"}}
    try:
        golden.check("local-up", "local", "up", "--site-port", free_port())
    finally:
        golden.check("local-down", "local", "down")
    golden.check("init", "init", shop.project, "-i", shop.project / "inventory.toml")
    golden.assert_unchanged()
