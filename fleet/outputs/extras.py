"""What to say of an output whose library is not installed."""

import shlex
import sys
from collections.abc import Sequence

from fleet.errors import UsageError


class MissingLibraryError(UsageError):
    pass


def missing(what: str, packages: Sequence[str], error: ImportError) -> UsageError:
    # An environment that uv or pipx has made has no pip.
    command = [sys.executable, "-m", "uv", "pip", "install", *packages]
    return MissingLibraryError(
        f"Exporting to {what} needs {error.name or packages[-1]}, which is not installed.",
        f"Install it: {shlex.join(command)}",
    )
