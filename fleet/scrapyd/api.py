"""Scrapyd's JSON calls."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from fleet.scrapyd.errors import NO_REASON, HostError, RejectedError
from fleet.scrapyd.log_files import LogFiles


@dataclass(frozen=True)
class ListedJob:
    """Its times are on the host's wall clock: Scrapyd doesn't say in which zone."""

    id: str
    project: str
    spider: str
    state: Literal["pending", "running", "finished"]
    start_time: datetime | None = None
    end_time: datetime | None = None


class Scrapyd(LogFiles):
    def jobs(self) -> list[ListedJob]:
        """The jobs of every project: they all take up the host's slots."""
        reply = self._call("GET", "listjobs.json", expect="running")
        return [
            ListedJob(
                job["id"],
                job.get("project", ""),
                job["spider"],
                state,
                _wall_time(job.get("start_time")),
                _wall_time(job.get("end_time")),
            )
            for state in ("pending", "running", "finished")
            for job in reply.get(state, ())
        ]

    def versions(self) -> list[str]:
        """In Scrapyd's order. A job that names no version runs the last one."""
        params = {"project": self.project}
        return list(self._call("GET", "listversions.json", "versions", params=params)["versions"])

    def spiders(self, version: str, timeout: float | None = None) -> list[str]:
        """Scrapyd imports the version if it has not yet, so this also proves that it works."""
        params = {"project": self.project, "_version": version}
        reply = self._call("GET", "listspiders.json", "spiders", params=params, timeout=timeout)
        return [name for name in reply["spiders"] if name]

    def upload(self, version: str, egg: bytes) -> None:
        """Scrapyd stores the egg first and checks it second: a rejected one has to be deleted."""
        self._call(
            "POST",
            "addversion.json",
            data={"project": self.project, "version": version},
            files={"egg": ("project.egg", egg)},
            timeout=self.host.upload_timeout,
        )

    def delete(self, version: str) -> None:
        """Scrapyd answers once the files are gone, and a project's caches can be large."""
        data = {"project": self.project, "version": version}
        self._call("POST", "delversion.json", data=data, timeout=self.host.upload_timeout)

    def schedule(self, spider: str, version: str, job_id: str) -> None:
        """Never repeat this blindly: Scrapyd starts a job id as often as it is scheduled."""
        data = {"project": self.project, "spider": spider, "_version": version, "jobid": job_id}
        # After a restart, Scrapyd imports the project before it answers.
        self._call("POST", "schedule.json", data=data, timeout=self.host.timeout * 4)

    def cancel(self, job_id: str, signal: Literal["TERM", "KILL", "0"] = "TERM") -> str | None:
        """Drop a pending job, or signal a running one. Returns the state it was in, or "exited"."""
        data = {"project": self.project, "job": job_id, "signal": signal}
        try:
            state: str | None = self._call("POST", "cancel.json", data=data).get("prevstate")
        except RejectedError as error:
            # 1.4 gives only the exception's text, and this one has none.
            if "ProcessExitedAlready" in error.cause or NO_REASON in error.cause:
                return "exited"
            raise
        return state

    def has_exited(self, job_id: str) -> bool:
        """Of a job listed as running, as it is until its child processes have ended too."""
        with suppress(HostError):  # 1.4 can't send a signal by number, and a proxy may refuse.
            return self.cancel(job_id, "0") == "exited"
        return False


def _wall_time(text: object) -> datetime | None:
    try:
        return datetime.fromisoformat(str(text)).replace(tzinfo=None)
    except ValueError:
        return None
