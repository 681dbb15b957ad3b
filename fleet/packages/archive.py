"""A lock's packages for one kind of host, installed and zipped. The cache only saves time."""

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZIP_DEFLATED, ZipFile

from fleet.errors import FleetError
from fleet.packages.lock import Lock, Pin
from fleet.packages.platforms import Platform
from fleet.packages.resolution import late_set
from fleet.packages.uv import NOT_PURE, Uv, UvError, cache_folder, no_wheel, set_mode, uv_for

_KEPT = 10
# These tell of the machine that installed the packages, and of the addresses that it used.
_TRACES = (
    r"\.lock|.*__pycache__/.*|[^/]+\.dist-info/(INSTALLER|REQUESTED|direct_url\.json|uv_\w+\.json)"
)
_SHEBANG = re.compile(rb"#!(/bin/sh\n'''exec' .*\n' '''|.*python.*)")


def fetch(lock: Lock, platform: Platform, folder: Path | None = None) -> Path:
    """A zip file in the layout of site-packages. `folder` is the project's, if it is here.

    The set of a new kind of host is added to `lock.late`.
    """
    cached = cache_folder() / f"{lock.set_id(platform)}.zip"
    with suppress(OSError):
        os.utime(cached)
        return cached
    with uv_for(lock, (folder or Path(lock.folder)).resolve()) as uv:
        known = lock.sets | lock.late
        pins = known[platform.key] if platform.key in known else late_set(uv, platform, lock)
        installed = uv.new_folder()
        # The builds come first, as they are what may be refused.
        for pin in (pin for pin in pins if not pin.is_wheel):
            _build(uv, pin, platform, installed)
        try:
            _install(uv, [pin for pin in pins if pin.is_wheel], platform, installed)
        except UvError as error:
            raise FleetError(
                f"Can't get the packages for {platform}: {error}\n",
                "Check that this machine can reach the index, and has its login. If a file is "
                "gone or has changed, run `fleet deploy --upgrade`.",
            ) from None
        _keep(installed, cached)
    if platform.key not in known:
        lock.late = lock.late | {platform.key: pins}  # Another thread may be reading it.
    return cached


def provides(archive: Path, module: str) -> bool:
    """Whether the packages have this module, such as one that a host could not import."""
    stem = re.compile(re.escape(module.replace(".", "/")) + r"(/|\.py$|(\.[\w-]+)?\.(so|pyd)$)")
    with ZipFile(archive) as packages:
        return any(map(stem.match, packages.namelist()))


def _install(uv: Uv, pins: list[Pin], platform: Platform, target: Path) -> None:
    lines = [f"{p.name} @ {uv.address(p)}" + f" --hash={p.hash}" * bool(p.hash) for p in pins]
    if lines:
        options = ("--no-deps", "--no-sources", "--target", target)
        uv.pip("install", platform, "-r", "-", *options, lines=lines)


def _build(uv: Uv, pin: Pin, platform: Platform, target: Path) -> None:
    """Even for a host like this machine, compiled code may need libraries that only this has."""
    name, built = f"{pin.name} {pin.version}".strip(), uv.new_folder()
    not_pure = no_wheel(name, platform, NOT_PURE)
    try:
        _install(uv, [pin], platform, built)
    except UvError as error:
        if re.search(r"not compatible with the|is incompatible with the", error.cause):
            raise not_pure from None
        raise no_wheel(
            name, platform, f"getting and building its source failed: {error}\n"
        ) from None
    for file in built.glob("*.dist-info/WHEEL"):
        if not re.search(rb"(?m)^Tag: \S+-none-any\s*$", file.read_bytes()):
            raise not_pure
    shutil.copytree(built, target, dirs_exist_ok=True)


def _keep(installed: Path, cached: Path) -> None:
    cached.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=cached.parent) as staging:
        _zip(installed, Path(staging, cached.name))
        Path(staging, cached.name).replace(cached)
    with suppress(OSError):  # Another process may be tidying up too.
        for old in sorted(cached.parent.glob("*.zip"), key=os.path.getmtime)[:-_KEPT]:
            old.unlink()


def _zip(installed: Path, file: Path) -> None:
    """The same packages give the same bytes."""
    paths = {path.relative_to(installed).as_posix(): path for path in installed.rglob("*")}
    # Higher levels take several times as long, and save a tenth.
    with ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        for name, path in sorted(paths.items()):
            if not path.is_file() or re.fullmatch(_TRACES, name):
                continue
            with path.open("rb") as source, archive.open(name, "w") as target:
                if name.endswith(".dist-info/RECORD"):
                    target.write(_plain_record(source.read().decode()).encode())
                elif name.startswith("bin/") and source.peek(2).startswith(b"#!"):
                    script = source.read()
                    shebang = _SHEBANG.match(script)
                    target.write(b"#!python" + script[shebang.end() :] if shebang else script)
                else:
                    shutil.copyfileobj(source, target)
            set_mode(archive.getinfo(name), path.stat().st_mode)


def _plain_record(record: str) -> str:
    """Without the traces, and the hashes of scripts, which had this machine's Python in them."""
    rows = (row for row in record.splitlines() if not re.fullmatch(_TRACES, row.split(",")[0]))
    return "".join(re.sub(r"^(bin/[^,]+),.*", r"\1,,", row) + "\n" for row in rows)
