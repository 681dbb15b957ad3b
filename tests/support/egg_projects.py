"""Small projects on disk, for the egg tests."""

import io
import json
from zipfile import ZipFile

from fleet.egg import build_egg
from fleet.inventory import Project

BASIC = {
    "scrapy.cfg": "[settings]\ndefault = shop.settings\n",
    "shop/__init__.py": "",
    "shop/settings.py": "import not_installed_anywhere\n",
}
CODE = {"shop/__init__.py", "shop/settings.py"}


def write(folder, files):
    """A content of None means that there is no such file."""
    for path, content in files.items():
        if content is not None:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def build(folder, files=None, **options):
    project = Project("shop", write(folder, BASIC | (files or {})), **options)
    return build_egg(project)


def extras(egg):
    return set(egg.files) - CODE


def members(data):
    with ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def manifest(egg):
    return json.loads(members(egg.data)["_fleet/manifest.json"])


def zipped(file, files):
    with ZipFile(file, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file
