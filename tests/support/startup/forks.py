"""Starts Python processes as forks of a template, which has already made their imports.

Most processes in the tests live for a second or two, and would spend half of that on imports. A
fork is a true child of the process that asked for it, with the arguments, environment, folder and
pipes that it asked for, so signals and exit statuses are as ever. That takes Linux.
"""

import atexit
import ctypes
import gc
import io
import os
import pickle
import runpy
import socket
import subprocess
import sys
import threading
import time
from importlib import import_module
from pathlib import Path

ARE_POSSIBLE = sys.platform == "linux"
PR_SET_CHILD_SUBREAPER = 36
PIPES = (0, 1, 2)
MAX_REQUEST_BYTES = 200_000


class Template:
    """The asking side. The template ends when this does."""

    def __init__(self):
        self._socket, self.other_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._lock, self._prctl = threading.Lock(), ctypes.CDLL(None).prctl

    @classmethod
    def importing(cls, *modules):
        template = cls()
        with template.other_end as end:
            command = [sys.executable, __file__, str(end.fileno()), *modules]
            template.process = subprocess.Popen(command, pass_fds=[end.fileno()])
        return template

    def fork(self, command, env, cwd, pipes):
        """Start `python -m MODULE ...`, and return its pid."""
        request = (list(map(os.fsdecode, command)), dict(env or os.environ), cwd or Path.cwd())
        with self._lock:
            # The fork's parent exits at once, and Linux then gives the orphan to this process.
            self._prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
            try:
                socket.send_fds(self._socket, [pickle.dumps(request)], pipes)
                pid = int(self._socket.recv(20))
                assert self._socket.recv(20) == b"adopted"
            finally:
                self._prctl(PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)
        return pid

    def close(self):
        self._socket.close()


class Popen(subprocess.Popen):
    def __init__(self, template, command, **options):
        assert options.keys() <= {"stdin", "stdout", "stderr", "env", "cwd", "text"}
        self._template = template
        super().__init__(command, **options)

    def _execute_child(self, command, executable, preexec_fn, close_fds, pass_fds, cwd, env, *rest):
        ends = rest[3:9]  # Both ends of stdin, stdout and stderr, or -1 for one that is inherited.
        given = (ends[0], ends[3], ends[5])
        pipes = [own if pipe == -1 else pipe for own, pipe in zip(PIPES, given, strict=True)]
        self.pid = self._template.fork(command, env, cwd, pipes)
        self._child_created = True
        self._close_pipe_fds(*ends)


def serve(asker):
    """Be a template for as long as the asker is there. In each fork, run what it asked for."""
    atexit.register(_keep_at_exit, dict(sys.modules))
    gc.freeze()
    while True:
        request, pipes, *_ = socket.recv_fds(asker, MAX_REQUEST_BYTES, len(PIPES))
        if not request:
            os._exit(0)
        if not (parent := os.fork()):
            if not (pid := os.fork()):
                break
            asker.send(b"%d" % pid)
            os._exit(0)
        for pipe in pipes:
            os.close(pipe)
        os.waitpid(parent, 0)
        asker.send(b"adopted")
    asker.close()
    become(*pickle.loads(request), pipes)
    sys.exit()


def become(command, env, cwd, pipes):
    for pipe, number in zip(pipes, PIPES, strict=True):
        os.dup2(pipe, number)
        os.close(pipe)
    os.environ.clear()
    os.environ.update(env)
    time.tzset()
    os.chdir(cwd)
    # As Python opens them. The template's own know nothing of these pipes or terminals.
    sys.stdin = sys.__stdin__ = _stream(sys.stdin, "rb")
    sys.stdout = sys.__stdout__ = _stream(sys.stdout, "wb", line_buffering=os.isatty(1))
    sys.stderr = sys.__stderr__ = _stream(sys.stderr, "wb", line_buffering=True)
    if not sys.flags.safe_path:
        sys.path[0] = os.fspath(cwd)
    _, _, module, *sys.argv[1:] = command
    runpy.run_module(module, run_name="__main__", alter_sys=True)


def _keep_at_exit(modules):
    """Python would take the template's modules apart, and so copy most of its memory."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(modules))
    for name in modules.keys() - {"builtins", "sys"}:
        sys.modules.pop(name, None)


def _stream(old, mode, **options):
    buffering = 0 if old.write_through and mode == "wb" else -1  # For PYTHONUNBUFFERED.
    file = open(old.fileno(), mode, buffering, closefd=False)  # noqa: SIM115
    return io.TextIOWrapper(file, old.encoding, old.errors, write_through=not buffering, **options)


if __name__ == "__main__":
    for name in sys.argv[2:]:
        import_module(name)
    serve(socket.socket(fileno=int(sys.argv[1])))
