"""A release's packages on real hosts: getting there, winning over the host's, and leaving."""

import json
import os
import shutil
import sys
import threading
from importlib import metadata
from pathlib import Path

import psutil
import pytest
import requests

from tests.support.egg_projects import write
from tests.support.released import Released
from tests.support.rig import Rig
from tests.support.servers import HOST_PYTHON, free_port
from tests.support.waiting import wait_for
from tests.support.web import Reply

ROOT = Path(__file__).parents[2]


class Needy(Rig):
    def __init__(self, folder, name, redis_server, hosts):
        super().__init__(folder, name, redis_server, hosts, project="needy")
        self.config["project"]["include_dependencies"] = True
        self.ask("import acme", "acme.VERSION")

    def add_host(self, server):
        super().add_host(server, upload_timeout=300)  # Its first listing compiles Scrapy.

    def ask(self, imports, expression):
        code = f"{imports}\nANSWER = {expression}\nif __name__ == '__main__': print(ANSWER)\n"
        self.write("needy/question.py", code)

    def deploy(self, *requirements, **options):
        if requirements:
            self.write("requirements.txt", "\n".join(requirements))
        return self.run("deploy", **options)

    def answer(self, host="a"):
        output = self.folder / "answer.jsonl"
        output.unlink(missing_ok=True)
        self.run("run", "asks", "--host", host, "-o", output)
        item = json.loads(output.read_text())
        assert item["job"] == item["child"]
        return item["job"]

    def store(self, host="a"):
        return self.servers[host].log.parent / "eggs/fleet-packages"

    def held(self, host="a"):
        """All that is in the host's store, with what would change if it were sent again."""
        return {(path.name, path.stat().st_mtime_ns) for path in self.store(host).glob("*")}


@pytest.fixture
def needy(servers, shared_redis, redis_client, index, tmp_path):
    """On a host of its own, as all projects of a host share its sets."""
    for version in "123":
        index.add("acme", version)
    rig = Needy(tmp_path / "needy", "needy", shared_redis, servers.hosts("a", warm=True))
    yield rig
    rig.end_commands()


@pytest.mark.slow
def test_the_versions_are_part_of_a_release(needy, index):
    needy.config["project"]["keep_releases"] = 2
    assert "no dependencies to include" in needy.deploy(exit=2).stderr
    needy.deploy("acme==1")
    first, index.asked[:] = needy.held(), []
    needy.append("needy/settings.py", "# Only the code changes.")
    needy.deploy()
    assert (needy.held(), index.asked) == (first, [])

    assert "The packages change: acme 1 -> 2." in needy.deploy("acme==2").stderr
    new, old = needy.json("releases")["releases"]
    assert (old["packages"], new["packages"]) == ({"acme": "1"}, {"acme": "2"})
    assert (old["package_changes"], new["package_changes"]) == ({}, {"acme": ["1", "2"]})
    assert f"{new['name']} brings 1 package: acme 1 -> 2." in needy.run("releases").stdout
    needy.run("rollback")
    assert needy.answer() == "1"

    needy.deploy("acme>=1")
    assert needy.json("releases")["releases"][0]["packages"] == {"acme": "1"}
    needy.run("deploy", "--upgrade")
    needy.deploy("acme==2")
    assert len(needy.held()) == 2
    assert not needy.held() & first
    needy.run("undeploy", "--yes")
    assert needy.api("a", "listprojects")["projects"] == []
    assert not needy.redis.keys("*lockfile*")


@pytest.mark.slow
def test_a_missing_module_brings_the_requirements_unless_that_is_forbidden(needy, index):
    """What can't run on the hosts is refused before any upload."""
    index.add("scrapy", "2.5")
    assert "fleet needs 2.11" in needy.deploy("scrapy", exit=2).stderr
    index.add_source("native", tag="cp311-cp311-macosx_11_0_arm64")
    assert "native 1 has no wheel for Python 3." in needy.deploy("native", exit=1).stderr
    assert needy.api("a", "listprojects")["projects"] == []

    needy.config["project"]["include_dependencies"] = False
    assert "No module named 'acme'" in needy.deploy("acme==1", exit=1).stdout
    del needy.config["project"]["include_dependencies"]
    index.add("other")
    assert "No module named 'acme'" in needy.deploy("other", exit=1).stdout
    assert "can't be brought" in needy.deploy("acme==9", exit=1).stderr
    assert not needy.held()

    needy.write("requirements.txt", "acme==2")
    tried = needy.run("try", "asks")
    assert "A host lacks acme, so the release brings" in tried.stderr
    assert needy.api("a", "listprojects")["projects"] == []

    assert "A host lacks acme, so the release brings" in needy.deploy().stderr
    assert len(needy.versions("a")) == 1
    assert needy.json("deploy")["hosts"][0]["outcome"] == "unchanged"
    held = needy.held()
    needy.write("requirements.txt", "acme==3")
    assert needy.json("try", "asks")["items"] == [{"job": "3", "child": "3"}]
    needy.append("needy/settings.py", "1 / 0")
    assert "ZeroDivisionError" in needy.deploy(exit=1).stdout
    assert (needy.held(), needy.answer()) == (held, "2")
    assert "requirements" not in [each["check"] for each in needy.json("doctor")["findings"]]
    needy.servers["a"].stop(grace=0)
    assert "refused the connection" in needy.deploy("acme", exit=1).stderr


@pytest.mark.slow
def test_a_module_that_only_a_job_imports_brings_the_requirements(needy, index):
    del needy.config["project"]["include_dependencies"]
    needy.ask("", "'without'")
    needy.write("needy/pipelines.py", "import acme\nclass Pipeline: pass")
    needy.append("needy/settings.py", "ITEM_PIPELINES = {'needy.pipelines.Pipeline': 1}")
    assert "brings" not in needy.deploy("scrapy").stderr  # It has those, so they can't help.
    assert index.asked == []
    assert "A host lacks acme, so the release brings" in needy.deploy("acme").stderr
    assert needy.answer() == "without"


@pytest.mark.slow
def test_packages_work_as_if_they_were_installed(
    servers, shared_redis, redis_client, index, tmp_path
):
    """On a host that writes no bytecode, and has a package of the same name on its path."""
    env = {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONPATH": str(tmp_path / "servers/b")}
    needy = Needy(tmp_path / "needy", "needy", shared_redis, servers.hosts("b", env=env))
    index.add("acme", "2")
    (needy.servers["b"].log.parent / "acme.py").write_text("VERSION = 'of the host'")
    files = {
        "tool/__init__.py": "def main(): import acme; print(acme.VERSION)",
        "tool/driver.sh": "#!/bin/sh\necho driven",
        "tool-1.dist-info/entry_points.txt": "[console_scripts]\ntool = tool:main\n",
        "zope/extra.py": "",
        "json.py": "raise ImportError('A backport hides the standard library.')",
    }
    index.add("tool", files=files)
    index.add("hook", files={"hook.pth": "import sys; sys.is_hooked = True\n"})
    needy.ask(
        "import acme, json, subprocess, sys, tool, zope.extra, zope.interface, pkg_resources\n"
        "from importlib.metadata import version\n"
        "say = lambda program: subprocess.check_output([program], text=True).strip()",
        "[acme.VERSION, version('acme'), pkg_resources.get_distribution('acme').version, "
        "say('tool'), say(tool.__path__[0] + '/driver.sh'), hasattr(sys, 'is_hooked')]",
    )
    needy.deploy("acme==2", "tool", "hook")
    assert needy.answer("b") == str(["2", "2", "2", "2", "driven", True])
    assert list(needy.store("b").glob("*/lib/*/site-packages/acme/__pycache__/*.pyc"))


@pytest.mark.slow
def test_a_set_stays_while_a_job_or_another_project_uses_it(needy, shared_redis, site, tmp_path):
    other = Needy(tmp_path / "other", "other", shared_redis, needy.servers.values())
    needy.deploy("acme==1")
    held = needy.held()
    other.deploy("acme==1")
    needy.run("undeploy", "--yes")
    assert (other.held(), other.answer()) == (held, "1")

    site.hold("/0")
    other.append("needy/spiders.py", f"Asks.start_urls = [{site.seed!r}]")
    other.deploy()
    other.spawn("run", "asks")
    wait_for(lambda: site.waiting)
    other.end_commands()
    (job,) = map(psutil.Process, other.pids("a"))
    # Python was not started anew, as the set has nothing that Scrapyd had imported.
    assert "fleet-packages" not in job.cmdline()[0]
    other.api("a", "delproject", post=True)
    needy.run("undeploy", "--yes")
    assert needy.held() == held
    job.kill()
    wait_for(lambda: not job.is_running())
    needy.run("undeploy", "--yes")
    assert not needy.store().exists()


@pytest.mark.slow
def test_a_killed_upload_is_finished_through_a_proxy_with_a_limit(needy, index, web):
    host, parts, reached = needy.config["hosts"]["a"]["url"], [], threading.Event()

    def proxy(request):
        if len(request.body) > 2**21:
            return Reply(status=413)
        is_part = len(request.body) > 1_900_000 and b"fleet-packages" in request.body[:200]
        parts.extend([1] * is_part)
        headers = {"Content-Type": request.headers.get("Content-Type", "")}
        reply = requests.request(
            request.command, host + request.path, data=request.body, headers=headers, timeout=120
        )
        if len(parts) == 2 and not reached.is_set():
            command.kill()
            reached.set()
        return Reply(reply.content, reply.status_code)

    needy.config["hosts"]["a"]["url"] = web(proxy).url
    needy.deploy("acme==1")
    index.add("heavy", files={"heavy.bin": os.urandom(7_000_000)})
    needy.write("requirements.txt", "acme==2\nheavy")
    command = needy.spawn("deploy")
    assert reached.wait(150)
    command.wait()
    for lock in needy.redis.keys("*lock") + needy.redis.keys("*lock:*"):
        needy.redis.delete(lock)  # Or each would take 10 s to expire.
    assert (len(needy.versions("a")), needy.answer()) == (1, "1")

    needy.deploy()
    assert len(parts) == 4  # Three whole ones, and the first again.
    assert (len(needy.held()), needy.answer()) == (2, "2")
    assert sum(map(needy.redis.memory_usage, needy.redis.keys())) < 5_000_000


@pytest.mark.slow
def test_hosts_that_join_or_change_get_the_same_versions(needy, servers, index, oldest_python):
    if Path(HOST_PYTHON) == oldest_python:
        pytest.skip("The host must change to another Python")
    index.add("backport")
    needy.deploy("acme<3", "backport; python_version < '3.11'")
    index.add("acme", "2.5")
    shutil.rmtree(needy.project)  # A supervisor need not have it.
    needy.project.mkdir()
    shutil.rmtree(needy.store())
    assert needy.answer() == "2"

    port, before = needy.servers["a"].port, needy.held()
    needy.servers["a"].stop(grace=0)
    servers.host("a", port=port, python=oldest_python)
    assert (needy.answer(), len(needy.held())) == ("2", 2)
    assert needy.json("releases")["releases"][0]["packages"] == {"acme": "2", "backport": "1"}

    (earlier,) = (name for name, _ in before)
    shutil.rmtree(needy.store() / earlier)
    needy.add_host(servers.host("twin", warm=True, options={"eggs_dir": str(needy.store().parent)}))
    assert (needy.answer("twin"), len(needy.held())) == ("2", 2)

    needy.config["hosts"]["b"] = {"url": f"http://127.0.0.1:{(port := free_port())}"}
    needy.run("supervise", "--once", exit=None)
    needy.add_host(servers.host("b", port=port, warm=True))
    needy.run("supervise", "--once", exit=None)
    assert needy.answer("b") == "2"


@pytest.mark.slow
def test_a_python_that_is_too_old_for_the_eggs_redis_gets_its_own(
    needy, servers, index, oldest_python, tmp_path
):
    (own,) = oldest_python.parents[1].glob("lib/*/site-packages")
    files = {str(file.relative_to(own)): file.read_bytes() for file in own.glob("redis/**/*.py")}
    index.add("redis", "8", files=files)
    write(tmp_path / "hidden", {"redis.py": "raise ModuleNotFoundError(name='redis')"})
    env = {"PYTHONPATH": str(tmp_path / "hidden")}
    needy.add_host(servers.host("b", python=oldest_python, env=env))
    needy.keep_hosts("b")
    needy.config["project"]["include_dependencies"] = False
    assert "pip install --upgrade redis" in needy.deploy("acme==1", exit=1).stdout

    del needy.config["project"]["include_dependencies"]
    said = needy.deploy().stderr
    assert "A host lacks redis" in said
    assert "A host lacks acme" in said
    assert (needy.answer("b"), len(needy.held("b"))) == ("1", 1)
    assert needy.json("deploy")["hosts"][0]["outcome"] == "unchanged"


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_two_projects_pin_different_scrapys_on_hosts_with_two_pythons(
    servers, shared_redis, redis_client, index, oldest_python, tmp_path
):
    for wheel in (ROOT / ".venv-wheels").iterdir():
        (index.folder / wheel.name.lower()).symlink_to(wheel)
    hosts = [servers.host("a", python=sys.executable), servers.host("b", python=oldest_python)]
    own = oldest_python.parents[1] / "lib"
    installed, rigs = set(own.rglob("*.*")), {}
    for scrapy, where in (("2.13", hosts), ("2.14", hosts[1:])):
        rig = rigs[scrapy] = Needy(tmp_path / scrapy, f"on{scrapy[2:]}", shared_redis, where)
        rig.ask(
            "import lxml.etree, scrapy, sys, twisted\n"
            f"assert scrapy.__version__.startswith('{scrapy}.')",  # In Scrapyd's listing too.
            "[sys.version_info.minor, scrapy.__version__[:4], lxml.etree.__version__[:3], "
            "'fleet-packages' in twisted.__file__]",
        )
        rig.deploy(f"scrapy=={scrapy}.*", "lxml==5.4.*")
    assert not metadata.version("lxml").startswith("5.4")
    assert rigs["2.13"].answer("a") == str([sys.version_info.minor, "2.13", "5.4", True])
    assert rigs["2.13"].answer("b") == str([10, "2.13", "5.4", True])
    assert rigs["2.14"].answer("b") == str([10, "2.14", "5.4", True])
    assert rigs["2.14"].json("doctor")["versions"]["b"]["scrapy"].startswith("2.14.")
    assert {path for path in set(own.rglob("*.*")) - installed if path.suffix != ".pyc"} == set()


@pytest.mark.slow
def test_an_earlier_release_with_packages_in_its_egg(needy, index, tmp_path):
    needy.write("requirements.txt", str(index.folder / "acme-1-py3-none-any.whl"))
    needy.ask(  # Such a release gave its packages to no child process.
        "import sys\nsys.path.append(__file__.rsplit('/', 2)[0])\nimport acme", "acme.VERSION"
    )
    Released(tmp_path / "released", "4c110f4").run(needy, "deploy")
    needy.deploy("acme==2")
    assert needy.answer() == "2"
    needy.run("rollback")
    assert needy.answer() == "1"
