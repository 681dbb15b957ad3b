"""Runs fleet under those of Windows's limits that another system can imitate.

`python without_posix.py ARGS` is `fleet ARGS`. Processes that it starts are not limited.
"""

import errno
import fcntl
import os
import signal
import sys
import warnings
from pathlib import Path

import psutil  # Its Linux half needs what is taken away below.

MODULES = "fcntl grp pty pwd resource termios tty"
ATTRIBUTES = {
    os: "O_DIRECTORY O_NOFOLLOW chown fchmod fdatasync fork getpgid getsid getuid killpg mkfifo "
    "pread pwrite setsid",
    signal: "SIGALRM SIGHUP SIGKILL SIGPIPE SIGQUIT SIGUSR1 SIGWINCH alarm pthread_sigmask",
}


def refuse(name, number, is_refused):
    original = getattr(os, name)

    def limited(*args, **options):
        if is_refused(*args):
            raise OSError(number, f"Windows refuses this {name}")
        return original(*args, **options)

    setattr(os, name, limited)


def is_open(*paths):
    held = {file.path for file in psutil.Process().open_files()}
    return any(os.path.realpath(path) in held for path in paths)


def is_read_only(descriptor):
    return fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY


if __name__ == "__main__":
    refuse("open", errno.EACCES, lambda path, flags, *_: flags == 0 and Path(path).is_dir())
    refuse("fsync", errno.EBADF, is_read_only)
    refuse("replace", errno.EACCES, is_open)
    refuse("unlink", errno.EACCES, is_open)
    sys.modules.update(dict.fromkeys(MODULES.split()))
    for module, names in ATTRIBUTES.items():
        for name in names.split():
            vars(module).pop(name, None)
    # shutil chose its way to remove folders before the limits above were set.
    import shutil

    shutil._use_fd_functions = False
    warnings.filterwarnings("ignore", "only soft file lock")
    os.environ["USERNAME"] = "operator"  # Windows sets it, and getpass needs it without pwd.

    from fleet.cli.main import main

    main()
