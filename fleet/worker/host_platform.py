"""What a host says that it is, so that it gets packages which run there. It imports no package."""

import os
import platform
import sys
import sysconfig


def describe() -> dict[str, str]:
    """The fields of a `Platform`."""
    is_free_threaded = sysconfig.get_config_var("Py_GIL_DISABLED")
    return {
        "python": ".".join(map(str, sys.version_info[:3])),
        "implementation": "free-threaded cpython" if is_free_threaded else sys.implementation.name,
        "system": sys.platform,
        "machine": platform.machine().lower() if sys.maxsize > 2**32 else "32-bit",
        "libc": _libc() if sys.platform == "linux" else platform.mac_ver()[0],
    }


def _libc() -> str:
    try:
        return os.confstr("CS_GNU_LIBC_VERSION") or "musl"
    except (OSError, ValueError):
        return "musl"
