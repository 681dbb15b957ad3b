"""Timing a command from its start to its exit."""

import compileall
import os
import signal
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import NamedTemporaryFile

import fleet

STOPWATCH = Path(__file__).with_name("stopwatch.py")
PATIENCE_SECONDS = 300


@dataclass(frozen=True)
class Run:
    seconds: float
    megabytes: float
    cpu_seconds: float
    output: str


def timed(command, *, cwd=None, exit=0):
    _compile_fleet()
    with NamedTemporaryFile("r") as report:
        watched = [sys.executable, "-I", "-S", STOPWATCH, report.name, *map(str, command)]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(watched, cwd=cwd, text=True, process_group=0, **pipes) as process:
            try:
                output, messages = process.communicate(timeout=PATIENCE_SECONDS)
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
        assert process.returncode == exit, output + messages
        return Run(*map(float, report.read().split()), output)


def scaled(sample_seconds, idle_seconds, factor):
    """The time for `factor` times a sample's work. Start-up, from an idle run, counts once."""
    return idle_seconds + (sample_seconds - idle_seconds) * factor


def program(name):
    return Path(sys.executable).with_name(name)


@cache
def _compile_fleet():
    """An installer does this, and has done it for the peers, but not for an editable install."""
    compileall.compile_dir(Path(fleet.__file__).parent, quiet=2)
