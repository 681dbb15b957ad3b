"""Resolving and fetching in tests, for several kinds of host and with a private index."""

import subprocess
from zipfile import ZipFile

import pytest

from fleet.packages import Lock, Platform, fetch, find_requirements, resolve
from fleet.worker.host_platform import describe
from tests.support.egg_projects import write
from tests.support.index import Index

HERE = Platform(**describe())
LINUX = Platform("3.12.4", "cpython", "linux", "aarch64", "glibc 2.30")
ALPINE = Platform("3.10.9", "cpython", "linux", "x86_64", "musl")
MAC = Platform("3.13.1", "cpython", "darwin", "arm64", "14.5")
TAGS = {
    LINUX: "cp312-cp312-manylinux2014_aarch64",
    ALPINE: "cp38-abi3-musllinux_1_1_x86_64",
    MAC: "cp313-cp313-macosx_14_0_arm64",
}
LOGIN = "bob:hunter2-secret"
PROJECT = "[project]\nname = 'shop'\nversion = '1'\nrequires-python = '>=3.10'\ndependencies = {}\n"
ACME = PROJECT.format(["acme-internal"])
UV_INDEX = "[[tool.uv.index]]\nname = 'corp'\nurl = 'URL'\n"
BOUND = "explicit = true\n[tool.uv.sources]\nacme-internal = { index = 'corp' }"
PDM = "[[tool.pdm.source]]\nname = 'corp'\nurl = 'SIGNED'\n"
POETRY = "[[tool.poetry.source]]\nname = 'corp'\nurl = 'URL'\n"
PIPFILE = "source = [{url = 'https://pypi.org/simple'}, {name = 'corp', url = 'SIGNED'}]\n"
USER, PASSWORD = LOGIN.split(":")
FOR_UV = {"UV_INDEX_CORP_USERNAME": USER, "UV_INDEX_CORP_PASSWORD": PASSWORD}
FOR_POETRY = {name.replace("UV_INDEX", "POETRY_HTTP_BASIC"): v for name, v in FOR_UV.items()}
BARE = {"requirements.txt": "acme-internal"}


@pytest.fixture
def folder(tmp_path, index):
    return tmp_path / "my shop"


@pytest.fixture
def private(tmp_path, index):
    """It has acme-internal 1, and a stranger has put a later one in the public index."""
    index.add("acme-internal", "9")
    index.add("helper")
    served = Index(tmp_path / "private", LOGIN)
    served.add("acme-internal", needs=["helper"])
    yield served
    served.close()


def locked(folder, files, platforms=(LINUX,), previous=None, **options):
    files = {"requirements.txt": files} if isinstance(files, str) else files
    lock = resolve(find_requirements(write(folder, files)), platforms, previous, **options)
    return Lock.from_json(lock.to_json())


def contents(lock, platform=LINUX):
    with ZipFile(fetch(lock, platform)) as archive:
        return {name: archive.read(name).decode() for name in archive.namelist()}


def installed(lock, platform=LINUX):
    names = (name for name in contents(lock, platform) if name.endswith(".dist-info/METADATA"))
    return {name.removesuffix(".dist-info/METADATA") for name in names}


def signed(url, login=LOGIN):
    return url.replace("://", f"://{login}@")


def git(folder, *commands):
    for command in commands:
        options = ["-c", "user.name=a", "-c", "user.email=a@shop.test"]
        subprocess.run(["git", *options, *command.split()], cwd=folder, check=True)
