"""Which workers have pipelines open that may hold rows. One that dies stays on this record."""

from collections.abc import Mapping

from redis import Redis

from ..names import CrawlNames

_FIELD = "open_pipelines:"


class OpenPipelines:
    def __init__(self, client: Redis, names: CrawlNames) -> None:
        self._client, self._state = client, names.state

    def add(self, job_id: str, now: float) -> None:
        self._client.hset(self._state, _FIELD + job_id, now)

    def remove(self, job_id: str) -> None:
        self._client.hdel(self._state, _FIELD + job_id)


def opening_times(state: Mapping[bytes, bytes]) -> dict[str, float]:
    """By job, from the fields of the crawl's state."""
    prefix = _FIELD.encode()
    return {
        name.removeprefix(prefix).decode(): float(time)
        for name, time in state.items()
        if name.startswith(prefix)
    }
