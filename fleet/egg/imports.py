"""Which modules from elsewhere a project's jobs may import, going by its source."""

import ast
import io
import json
import re
import sys
import warnings
from collections.abc import Iterator
from zipfile import ZipFile

from fleet.egg.archive import BUNDLED, MANIFEST
from fleet.egg.contents import Egg

_SCRAPYS = {"scrapy", "twisted", "itemadapter", "itemloaders", "lxml", "parsel", "w3lib"}
_ON_EVERY_HOST = {*sys.stdlib_module_names, *BUNDLED, *_SCRAPYS}
_TEST = re.compile(r"(^|/)(tests?/|test_[^/]*$|conftest\.py$)")
_CLASS_PATH = re.compile(r"([a-z]\w*\.)+[A-Z]\w*[a-z]\w*")
# Scrapy imports these itself, and without them only logs that it leaves something out.
_IMPLIED = {b"ImagesPipeline": "PIL", b"s3://": "botocore"}


def outside_modules(egg: Egg) -> set[str]:
    """Top-level names. Tests don't count, nor do scripts that the settings never lead to."""
    with ZipFile(io.BytesIO(egg.data)) as archive:
        manifest = json.loads(archive.read(MANIFEST))
        unread: dict[str, list[str]] = {}
        for path in egg.files:
            if path.endswith(".py") and not _TEST.search(path):
                inner = path.removeprefix(f"{manifest['paths'][0]}/").removesuffix(".py")
                unread.setdefault(inner.partition("/")[0], []).append(path)
        own, found = set(unread), set[str]()
        paths = unread.pop(manifest["settings"].partition(".")[0], [])
        while paths:
            for name in _named_in(archive.read(paths.pop()), own):
                found.add(name)
                paths += unread.pop(name, [])
    return found - own - _ON_EVERY_HOST


def _named_in(source: bytes, own: set[str]) -> Iterator[str]:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return  # If it matters, the host reports it, by its own Python's grammar.
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=names):
                yield from (each.name.partition(".")[0] for each in names)
            case ast.ImportFrom(module=str(module), level=0):
                yield module.partition(".")[0]
            case ast.Constant(value=str(text)):
                if (name := text.partition(".")[0]) in own or _CLASS_PATH.fullmatch(text):
                    yield name
    yield from (module for sign, module in _IMPLIED.items() if sign in source)
