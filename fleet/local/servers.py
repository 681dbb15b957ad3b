"""Starting Redis, Scrapyd and the demo site on loopback. None of these waits for its server."""

import os
import random
import shutil
import socket
import sys
from collections.abc import Mapping
from pathlib import Path

from fleet.errors import FleetError
from fleet.local.process import Server, launch

LOOPBACK = "127.0.0.1"
# Below the range that the system gives to outgoing connections, which could take a port
# between the moment it is chosen and the moment its server listens.
PORTS = range(12_000, 32_000)
INSTALL_REDIS = {
    "apt-get": "sudo apt-get install redis-server",
    "dnf": "sudo dnf install valkey",
    "apk": "sudo apk add redis",
    "pacman": "sudo pacman -S valkey",
    "brew": "brew install redis",
}
# Scrapyd's main function has moved between releases; its console script has not.
RUN_SCRAPYD = (
    "from importlib.metadata import distribution;"
    "distribution('scrapyd').entry_points['scrapyd'].load()()"
)

_handed_out: set[int] = set()


def port_is_free(port: int) -> bool:
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError:
        return False
    return True


def free_port() -> int:
    """A loopback port that nothing listens on, and that this process has not been given before."""
    for port in random.SystemRandom().choices(PORTS, k=1000):
        if port not in _handed_out and port_is_free(port):
            _handed_out.add(port)
            return port
    raise FleetError(f"Cannot listen on any port of {LOOPBACK}.", "Check that loopback is up.")


def redis_program() -> str:
    if program := shutil.which("redis-server") or shutil.which("valkey-server"):
        return program
    manager = next(filter(shutil.which, INSTALL_REDIS), "apt-get")
    raise FleetError(
        "Neither redis-server nor valkey-server is on PATH.",
        f"Install one: {INSTALL_REDIS[manager]}",
    )


def start_redis(
    folder: Path,
    port: int,
    *,
    username: str | None = None,
    password: str | None = None,
    options: Mapping[str, str] = {},
    program: str | None = None,
) -> Server:
    """`options` are redis.conf directives, with their values written as in that file."""
    program = program or redis_program()
    directives = {"bind": LOOPBACK, "port": str(port), "appendonly": "yes", "save": '""', **options}
    lines = [f"{name} {value}" for name, value in directives.items()]
    if username and username != "default":
        secret = _redis_string(f">{password}") if password else "nopass"
        # Redis replays transactions from its append-only file with the default user's rights.
        lines.append("user default off ~* &* +@all")
        lines.append(f"user {_redis_string(username)} on {secret} ~* &* +@all")
    elif password:
        lines.append(f"requirepass {_redis_string(password)}")
    config = write_private(folder / "redis.conf", lines)
    command = [program, str(config)]
    # Redis listens while it still loads its data, and refuses commands until then.
    return launch("redis", port, command, folder / "redis.log", os.environ, "Ready to accept")


def start_scrapyd(
    name: str,
    folder: Path,
    port: int,
    *,
    username: str | None = None,
    password: str | None = None,
    options: Mapping[str, str] = {},
    python: str | Path = sys.executable,
    env: Mapping[str, str] = {},
) -> Server:
    """`options` go into the [scrapyd] section, and `env` is added to the environment."""
    section = {
        "bind_address": LOOPBACK,
        "http_port": str(port),
        "node_name": name,
        "username": username or "",
        "password": password or "",
        "poll_interval": "0.2",
        "max_proc": "8",
        "jobs_to_keep": "100",
        **options,
    }
    lines = [f"{key} = {value.replace('%', '%%')}" for key, value in section.items()]
    # Scrapyd and its crawls read the closest scrapy.cfg, which must not be one further up. It also
    # outranks a ~/.scrapyd.conf, which could undo the address or the password in a scrapyd.conf.
    write_private(folder / "scrapy.cfg", ["[scrapyd]", *lines])
    environment = {
        **{key: value for key, value in os.environ.items() if not key.startswith("SCRAPY")},
        **env,
    }
    command = [str(python), "-c", RUN_SCRAPYD]
    if os.name == "posix":  # Twisted has the option only there.
        command.append("--pidfile=")
    return launch(name, port, command, folder / "scrapyd.log", environment)


def start_site(folder: Path, port: int) -> Server:
    folder.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, "-m", "fleet.local.site", str(port)]
    return launch("site", port, command, folder / "site.log", os.environ)


def _redis_string(text: str) -> str:
    """Quoted for redis.conf, whatever characters it holds."""
    return '"' + "".join(f"\\x{byte:02x}" for byte in text.encode()) + '"'


def write_private(file: Path, lines: list[str]) -> Path:
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    file.touch(mode=0o600)
    file.chmod(0o600)
    file.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return file.absolute()
