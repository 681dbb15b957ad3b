"""A server process that outlives the command that started it, and can be found again.

Also the handling of signals, so that Ctrl-C or `kill` leaves no such process behind.
"""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from types import FrameType

import psutil

from fleet.errors import FleetError

POLL_SECONDS = 0.02
# The system derives start times from its boot time, which moves when the clock is adjusted.
CLOCK_SLACK_SECONDS = 2
LOG_TAIL_LINES = 15
# Inherited by a server's children, so that they can be recognised once it is gone.
OWNER_VARIABLE = "FLEET_LOCAL_OWNER"
# Windows has no SIGHUP.
_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]

_children: dict[int, subprocess.Popen[bytes]] = {}


@dataclass(frozen=True)
class Server:
    name: str
    port: int
    pid: int
    create_time: float
    log: Path
    ready_text: str = ""

    def alive(self) -> bool:
        process = self._process()
        return process is not None and _running(process)

    def wait_ready(self, timeout: float = 60) -> None:
        """Return once this very process listens on its port and has logged `ready_text`."""
        deadline = time.monotonic() + timeout
        while not (self._listening() and self.ready_text in self._log_text()):
            if not self.alive():
                raise self._failure("exited while starting")
            if time.monotonic() > deadline:
                raise self._failure(f"was not ready on port {self.port} after {timeout:g} s")
            time.sleep(POLL_SECONDS)

    def stop(self, grace: float = 5) -> bool:
        """End the process and what it spawned, by force after `grace`. True if any was running."""
        tree = self._process_tree()
        for process in tree:
            with suppress(psutil.NoSuchProcess):
                process.terminate()
                if psutil.POSIX:
                    process.resume()  # A suspended process would not act on the signal.
        _wait_until_gone(tree, grace)
        # Look again, since the server may have spawned another child meanwhile.
        survivors = set(filter(_running, tree)) | self._process_tree()
        for process in survivors:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        _wait_until_gone(survivors, 5)
        if self._process() and (child := _children.pop(self.pid, None)):
            child.wait()
        return bool(tree)

    def _process(self) -> psutil.Process | None:
        """The process, unless it is gone or its pid now belongs to another."""
        with suppress(psutil.Error):
            process = psutil.Process(self.pid)
            if abs(process.create_time() - self.create_time) < CLOCK_SLACK_SECONDS:
                return process
        return None

    def _process_tree(self) -> set[psutil.Process]:
        tree = set(self._marked_processes())
        if process := self._process():
            with suppress(psutil.NoSuchProcess):
                tree |= {process, *process.children(recursive=True)}
        return set(filter(_running, tree))

    def _marked_processes(self) -> Iterator[psutil.Process]:
        """The server's children, also after it has died and they have another parent."""
        for pid in psutil.pids():
            with suppress(OSError, psutil.Error):
                # Where there are sessions, they spare reading every process's environment.
                if pid != self.pid and (not hasattr(os, "getsid") or os.getsid(pid) == self.pid):
                    process = psutil.Process(pid)
                    if process.environ().get(OWNER_VARIABLE) == str(self.log):
                        yield process

    def _listening(self) -> bool:
        with suppress(psutil.Error):
            if process := self._process():
                # On Windows, a virtual environment's python.exe runs the real one as its child.
                owners = [process, *process.children()] if psutil.WINDOWS else [process]
                return any(
                    socket.status == psutil.CONN_LISTEN and socket.laddr.port == self.port
                    for owner in owners
                    for socket in owner.net_connections("tcp")
                )
        return False

    def _log_text(self) -> str:
        try:
            return self.log.read_text(encoding="utf-8", errors="replace")
        except OSError:
            return ""

    def _failure(self, what: str) -> FleetError:
        tail = "\n".join(self._log_text().splitlines()[-LOG_TAIL_LINES:]) or "(nothing)"
        return FleetError(f"{self.name} {what}. Its log ends with:\n{tail}\n", f"See {self.log}.")


def launch(
    name: str,
    port: int,
    command: Sequence[str],
    log: Path,
    env: Mapping[str, str],
    ready_text: str = "",
) -> Server:
    """Start `command` in the log's folder, in a session of its own that Ctrl-C does not reach."""
    log = log.absolute()
    if log.exists():
        log.replace(log.with_suffix(".previous.log"))
    try:
        with log.open("ab") as output:
            child = subprocess.Popen(
                command,
                cwd=log.parent,
                env={**env, OWNER_VARIABLE: str(log)},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),  # The same on Windows.
            )
    except OSError as error:
        raise FleetError(
            f"Cannot start {name}: {error}.", f"Check that {command[0]} can be run."
        ) from None
    _children[child.pid] = child
    return Server(name, port, child.pid, psutil.Process(child.pid).create_time(), log, ready_text)


def _running(process: psutil.Process) -> bool:
    try:
        if not process.is_running():
            return False
        # A process shows as a zombie before its last thread has exited and freed its port.
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except psutil.Error:
        return False


def _wait_until_gone(processes: set[psutil.Process], timeout: float) -> None:
    deadline = time.monotonic() + timeout
    while any(map(_running, processes)) and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off an interruption until the block has finished."""
    # A signal mask would do this too, but the servers would inherit it.
    received: list[int] = []
    try:
        with _handling(lambda number, _: received.append(number)):
            yield
    finally:
        if received:
            signal.raise_signal(received[0])


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """Treat `kill` and a closed terminal like Ctrl-C, so that clean-up code runs."""
    with _handling(signal.default_int_handler):
        yield


@contextmanager
def _handling(handler: Callable[[int, FrameType | None], object]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = {
        number: signal.signal(number, handler)
        for number in _SIGNALS
        if signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        yield
    finally:
        for number, original in previous.items():
            signal.signal(number, original)
