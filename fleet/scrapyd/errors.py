"""The ways in which a host fails."""

import re

from fleet.errors import FleetError

NO_REASON = "Scrapyd gave no reason"
INSTALL_PKG_RESOURCES = "Scrapyd needs it: run pip install 'setuptools<81' on that host."
_INSTALL = (
    "List its package in the project's requirements, and deploy with include_dependencies = true "
    "under [project]. Or install it on that host."
)
PROJECT_FRAME = re.compile(
    r'File ".*?(?:\.fleet-unpacked|fleet-work.+?\d{10}-[0-9a-f]{10}).(?!_fleet)(.+?)", line (\d+)'
)
# Scrapyd passes on all that Python wrote, such as its own warning that pkg_resources is deprecated.
_WARNING = re.compile(r"(?m)^.*\.py:\d+: \w*Warning: .*\n(  \S.*\n)?")
_HINTS = {
    r"No such file or directory: ['\"](?!/|\w:)": (
        "`fleet deploy --dry-run` lists what ships, and an output folder does only if it has a "
        ".gitkeep file."
    ),
    r"KeyError: '[A-Z][A-Z0-9_]+'": (
        "If that is an environment variable, set it with env or env_file under [defaults], and "
        "repeat the last `fleet deploy` or `fleet rollback`."
    ),
}


class HostError(FleetError):
    """A host did not do what was asked. `summary` is the cause in a word or two, for a table."""

    def __init__(self, summary: str, cause: str, next_step: str = "") -> None:
        super().__init__(cause, next_step)
        self.summary = summary


class NoAnswerError(HostError):
    """The request may have been applied, or may still be."""


class RejectedError(HostError):
    """Scrapyd answered, with an error."""

    def __init__(self, message: str, next_step: str = "Correct that, and try again.") -> None:
        cause, known_fix = explain_traceback(message)
        super().__init__("error", cause, known_fix or next_step)


def explain_traceback(message: str) -> tuple[str, str]:
    """The cause and the next step in an error that may be a whole Python traceback."""
    lines = _WARNING.sub("", message).strip().splitlines() or [NO_REASON]
    frames = [i for i, line in enumerate(lines) if line.startswith('  File "')]
    after_frames = lines[frames[-1] :] if frames else lines
    cause = " ".join(line for line in after_frames if line and not line.startswith(" "))[:1000]
    if "pkg_resources" in cause:
        return f"{cause}.", INSTALL_PKG_RESOURCES
    if place := PROJECT_FRAME.findall(message):
        cause += " ({}, line {})".format(*place[-1])
    if "No module named" in cause:
        return f"{cause}.", _INSTALL
    hints = (hint for pattern, hint in _HINTS.items() if re.search(pattern, cause))
    return cause.removesuffix(".") + ".", next(hints, "")
