"""Stands in for a host's Python, and makes its jobs and `scrapy list` forks (see forks.py)."""

import _imp
import dataclasses
import os
import sys
from functools import cache, partial
from importlib import import_module, metadata
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec
from pathlib import Path
from pkgutil import iter_modules

import forks

# What every job imports before it has a reactor. Scrapy's default components are added to these.
IMPORTS = """
    scrapyd.runner scrapyd.eggstorage scrapy.cmdline scrapy.pqueues scrapy.robotstxt scrapy.squeues
    scrapy_redis.pipelines scrapy_redis.scheduler scrapy_redis.spiders packaging.specifiers protego
"""
COMPONENTS = """
    DOWNLOAD_HANDLERS DOWNLOADER_MIDDLEWARES EXTENSIONS FEED_EXPORTERS FEED_STORAGES
    SPIDER_MIDDLEWARES
"""


def import_scrapy():
    from scrapy.settings import default_settings

    for name in IMPORTS.split():
        import_module(name)
    for command in iter_modules(import_module("scrapy.commands").__path__):
        import_module(f"scrapy.commands.{command.name}")
    for setting in COMPONENTS.split():
        for pair in getattr(default_settings, f"{setting}_BASE").items():
            for path in (each for each in pair if isinstance(each, str) and "." in each):
                import_module(path.rpartition(".")[0])
    metadata.entry_points()  # This lists the installed packages, and Python remembers them.
    assert "twisted.internet.reactor" not in sys.modules, "Each job must choose its own reactor."


def reuse_bytecode():
    """Each upload brings a copy of fleet's worker, which its first job would compile anew."""
    package, compiled = Path(find_spec("fleet").origin).parent, {}
    for file in (*package.glob("worker/**/*.py"), *package.glob("store/**/*.py")):
        compiled[file.read_bytes()] = SourceFileLoader(file.stem, str(file)).get_code(file.stem)
    compile_anew = SourceFileLoader.source_to_code

    def source_to_code(loader, source, path, *args, **options):
        if code := compiled.pop(source, None):
            _imp._fix_co_filename(code, os.fspath(path))
        return code or compile_anew(loader, source, path, *args, **options)

    SourceFileLoader.source_to_code = source_to_code


def reuse_dataclass_methods():
    """Python compiles each from a string, and fleet's store has dozens of dataclasses."""
    compiled = cache(lambda source: compile(source, "<string>", "exec"))
    dataclasses.exec = lambda source, *scopes: exec(compiled(source), *scopes)
    import_module("fleet.store")


def start_processes_from(template):
    from scrapyd import webservice
    from twisted.internet.process import Process

    def fork(process, path, uid, gid, executable, args, environment, fdmap):
        process.pid = template.fork(args, environment, path, [fdmap[n] for n in forks.PIPES])

    Process._fork, webservice.Popen = fork, partial(forks.Popen, template)


import_scrapy()
template = forks.Template()
if not os.fork():
    template.close()
    reuse_bytecode()
    reuse_dataclass_methods()
    forks.serve(template.other_end)
template.other_end.close()
start_processes_from(template)
_, _, code, *sys.argv[1:] = sys.argv
exec(code)
