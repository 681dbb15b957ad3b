"""A `runner` for Scrapyd, under which `scrapy list` and probe jobs need not import Scrapy anew.

They live for half a second, nearly all of it imports. Here Scrapyd's own runner does their work in
a fork of a process that has made those imports, with the job's arguments, environment and pipes.
Workers start as on any host, since tests signal them and depend on how they start.
"""

import gc
import json
import os
import signal
import socket
import sys
import threading
from contextlib import suppress
from importlib import import_module

SOCKET_VARIABLE = "FLEET_TEST_WARM_SOCKET"
PRELOADED = (
    *("scrapyd.runner", "scrapyd.eggstorage", "scrapy.cmdline", "scrapy.commands.check"),
    *("scrapy.commands.parse", "scrapy.commands.shell", "scrapy_redis.pipelines"),
    *("scrapy_redis.scheduler", "scrapy_redis.spiders"),
)
PIPES = (0, 1, 2)


def is_short_lived(arguments):
    return arguments[0] == "list" or any(a.startswith("_job=") and "-probe" in a for a in arguments)


def delegate():
    """Have a fork do this process's work. Returns its exit status."""
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(os.environ[SOCKET_VARIABLE])
        socket.send_fds(server, [b"."], PIPES)
        server.sendall(f"{json.dumps([sys.argv, dict(os.environ), sys.path[0]])}\n".encode())
        return (server.recv(1) or b"\1")[0]


def serve(listener):
    """Returns only in a fork, which has then taken the place of one caller of `delegate`."""
    for module in PRELOADED:
        import_module(module)
    assert "twisted.internet.reactor" not in sys.modules, "Each job must choose its own reactor."
    gc.freeze()
    while True:
        caller, _ = listener.accept()
        if not os.fork():
            break
        caller.close()
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass

    listener.close()
    _, pipes, *_ = socket.recv_fds(caller, 1, len(PIPES))
    with caller.makefile() as lines:
        sys.argv, environment, folder = json.loads(lines.readline())
    if job := os.fork():
        watch(job, caller)
    caller.close()
    for pipe, number in zip(pipes, PIPES, strict=True):
        os.dup2(pipe, number)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    sys.path[0] = folder


def watch(job, caller):
    """Give the caller the job's exit status, or end the job if the caller ends first."""

    def end_with_caller():
        caller.recv(1)
        with suppress(ProcessLookupError):
            os.kill(job, signal.SIGKILL)

    threading.Thread(target=end_with_caller, daemon=True).start()
    status = os.waitstatus_to_exitcode(os.waitpid(job, 0)[1])
    with suppress(OSError):
        caller.send(bytes([status % 256]))
    os._exit(0)


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        serve(socket.socket(fileno=int(sys.argv[2])))
    elif is_short_lived(sys.argv[1:]):
        sys.exit(delegate())
    import_module("scrapyd.runner").main()
