"""How large an egg may be: it is held in memory, kept in Redis and sent to every host."""

from collections import Counter
from collections.abc import Mapping

from fleet.errors import UsageError

MAX_BYTES = 200_000_000
MAX_FILES = 50_000


def check_size(sizes: Mapping[str, int], next_step: str) -> None:
    if len(sizes) > MAX_FILES:
        folders = Counter(path.split("/")[0] + "/" if "/" in path else "./" for path in sizes)
        fullest = ", ".join(f"{name} ({count:,})" for name, count in folders.most_common(3))
        raise UsageError(
            f"The egg would hold more than {MAX_FILES:,} files. Most are in {fullest}.", next_step
        )
    if (total := sum(sizes.values())) > MAX_BYTES:
        largest = ", ".join(
            f"{path} ({_megabytes(size)})" for path, size in Counter(sizes).most_common(3)
        )
        raise UsageError(
            f"The egg would hold {_megabytes(total)}, and the limit is {_megabytes(MAX_BYTES)}. "
            f"The largest files are {largest}.",
            next_step,
        )


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"
