"""Building with scrapyd-client, in a temporary copy of the project."""

import os
import re
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from fleet.egg.archive import read_egg
from fleet.egg.contents import read_bytes, read_text
from fleet.egg.selection import SHRINK
from fleet.errors import FleetError
from fleet.redaction import redact

BUILD_TIMEOUT = 120

_BUILD_INPUT = re.compile(
    r"(setup|pyproject|manifest|readme|licen[cs]e|change|history|version|requirements).*", re.I
)
_ERROR_LINES = 20
# What setuptools says in every build.
_CHATTER = re.compile(r"(?m)^.* -- can't clean it\n")


def build_with_setup_py(folder: Path, files: Mapping[str, bytes]) -> dict[str, bytes]:
    """The members of the egg that the project's own setup.py builds."""
    with TemporaryDirectory(prefix="fleet-build-") as temporary:
        scratch = Path(temporary)
        _write(scratch, {**files, **_build_inputs(folder)})
        return read_egg(_run(scratch), SHRINK)


def _write(scratch: Path, files: Mapping[str, bytes]) -> None:
    # scrapyd-client needs this file, and puts its value in any setup.py that it has to write.
    config = {"scrapy.cfg": b"[settings]\ndefault = settings\n"}
    try:
        for path, content in {**files, **config}.items():
            (scratch / "project" / path).parent.mkdir(parents=True, exist_ok=True)
            (scratch / "project" / path).write_bytes(content)
    except OSError as error:
        raise FleetError(
            f"Can't copy the project to a temporary folder: {error}.",
            "Check the files' permissions and the free space there.",
        ) from None


def _build_inputs(folder: Path) -> dict[str, bytes]:
    """What setup.py may read, whether or not it ships."""
    names = {file.name for file in folder.iterdir() if _BUILD_INPUT.fullmatch(file.name)}
    names.update(re.findall(r"""["']([\w.][\w./-]{0,99})["']""", read_text(folder / "setup.py")))
    return {
        name: read_bytes(folder / name)
        for name in names
        if ".." not in name and (folder / name).is_file()
    }


def _run(scratch: Path) -> Path:
    egg = scratch / "built.egg"
    # Without --debug, the build's own errors are discarded.
    command = [sys.executable, "-P", "-m", "scrapyd_client.deploy", "--debug", f"--build-egg={egg}"]
    # With SCRAPY_SETTINGS_MODULE set, scrapyd-client would import the project.
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith("SCRAPY_")
    }
    environment |= {"TMPDIR": str(scratch), "PYTHONWARNINGS": "ignore"}
    log = scratch / "errors.log"
    with log.open("wb") as errors:
        process = subprocess.Popen(
            command,
            cwd=scratch / "project",
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=errors,
            start_new_session=True,
        )
    try:
        process.wait(BUILD_TIMEOUT)
    except subprocess.TimeoutExpired:
        raise FleetError(
            f"Building the egg did not finish in {BUILD_TIMEOUT} s.",
            "Check whether setup.py is waiting for the network.",
        ) from None
    finally:
        if process.poll() is None:
            build = psutil.Process(process.pid)
            for member in [build, *build.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
            process.wait()
    if process.returncode:
        raise FleetError(
            f"Building the egg failed:\n{_real_error(read_text(log), scratch)}",
            "Fix setup.py, and deploy again.",
        )
    return egg


def _real_error(output: str, scratch: Path) -> str:
    """The end of the output, without the tracebacks that only say that a subprocess failed."""
    parts = re.split(r"(?m)^(?=Traceback \(most recent call last\):)", _CHATTER.sub("", output))
    telling = "".join(part for part in parts if "subprocess.CalledProcessError" not in part)
    lines = (telling.strip() or output.strip()).splitlines()[-_ERROR_LINES:]
    return redact("\n".join(lines).replace(f"{scratch / 'project'}{os.sep}", ""))
