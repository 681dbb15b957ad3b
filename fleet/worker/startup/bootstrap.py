"""Loads the project's settings and spiders, with the inventory's Redis and variables."""

import atexit
import gc
import os
import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from fnmatch import fnmatchcase
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar

from scrapy.settings import BaseSettings, default_settings
from scrapy.spiderloader import SpiderLoader
from scrapy.utils.misc import load_object

from ..secrets import Secrets
from . import working_dir
from .connection import Connection
from .job_log import keep_pipes_private

OWN_LOADER = "FLEET_SPIDER_LOADER_CLASS"


def boot(
    manifest: Mapping[str, Any], deployment: Mapping[str, Any], folder: Path
) -> dict[str, Any]:
    """The settings of the project in `folder`, for whichever command Scrapyd is running."""
    module, connection = manifest["settings"], Connection(deployment)

    def load_project(spider: str | None, overrides: Mapping[str, Any]) -> dict[str, Any]:
        gc.freeze()  # Or the first collection would go through all of Scrapy's modules, and ours.
        set_variables(deployment, spider)
        if deployment.get("runs_in_project", True):
            working_dir.enter(folder)
        return _load_settings(module, connection, overrides)

    if "_job" in (options := _command_line_options()):
        _keep_bytecode()
        from .crawler import attach, load_job  # A deploy needs none of its hooks.

        job = load_job(options["_job"], deployment, connection)
        job.folder = folder
        job.start_heartbeat()
        keep_pipes_private(job.log_file)
        job.children.mark()
        connection.find_master()
        job.secrets.keep_out_of_logs()
        job.secrets.keep_out_of(sys.stdout, sys.stderr)
        settings = load_project(sys.argv[2], job.settings)  # Scrapyd runs `crawl SPIDER ...`.
        attach(job, connection, runtime=manifest["runtime"])
        return _with_loader(settings, BorrowingLoader) if BorrowingLoader.variables else settings

    # Scrapyd is blocked until `scrapy list` exits, so skip the garbage collection at exit.
    atexit.register(gc.freeze)
    Secrets(deployment).keep_out_of(sys.stderr)
    # Scrapyd takes each line that `scrapy list` prints for a spider's name.
    with redirect_stdout(sys.stderr):
        settings = load_project(None, {})
    gc.enable()
    return _with_loader(settings, QuietLoader)


def _with_loader(settings: dict[str, Any], loader: type[SpiderLoader]) -> dict[str, Any]:
    own = settings.get("SPIDER_LOADER_CLASS", default_settings.SPIDER_LOADER_CLASS)
    return settings | {"SPIDER_LOADER_CLASS": loader, OWN_LOADER: own}


class QuietLoader(SpiderLoader):
    """Builds the project's own spider loader, keeping what spider modules print off stdout.

    It is a subclass only because Scrapy 2.13 and 2.14 check for a loader's whole interface.
    """

    @classmethod
    def from_settings(cls, settings: BaseSettings) -> Any:
        with redirect_stdout(sys.stderr):
            return load_object(settings[OWN_LOADER]).from_settings(settings)


def _keep_bytecode() -> None:
    """With PYTHONDONTWRITEBYTECODE, as in many images, every job would compile fleet anew."""
    worker = Path(__file__).parents[1]
    if sys.dont_write_bytecode and not (worker / "__pycache__").exists():
        from compileall import compile_dir

        for package in (worker, worker.with_name("store"), worker.with_name("storage")):
            compile_dir(package, quiet=2)


def _load_settings(
    name: str, connection: Connection, overrides: Mapping[str, Any]
) -> dict[str, Any]:
    # The module itself is changed, as pipelines often import their settings straight from it.
    values = vars(import_module(name))
    values.update(overrides)
    values.update(connection.settings(values.get("REDIS_PARAMS") or {}))
    return {key: value for key, value in values.items() if key.isupper()}


def _command_line_options() -> dict[str, str]:
    pairs = zip(sys.argv, sys.argv[1:], strict=False)
    return dict(pair.partition("=")[::2] for flag, pair in pairs if flag in ("-a", "-s"))


def set_variables(deployment: Mapping[str, Any], spider: str | None) -> None:
    """Those under "" are for spiders that have none of their own. With no spider, all are set."""
    by_spider, by_glob = deployment.get("env", {}), dict(deployment.get("env_by_glob", ()))
    of_globs = [env for glob, env in by_glob.items() if spider and fnmatchcase(spider, glob)]
    for env in (by_spider.get("", {}), *of_globs, by_spider.get(spider, {})):
        os.environ.update(env)
    every = (*by_spider.values(), *by_glob.values())
    others = {k: v for each in every for k, v in each.items() if k not in os.environ}
    if spider is None:
        os.environ.update(others)
    else:
        BorrowingLoader.variables = others


class BorrowingLoader(SpiderLoader):
    """Scrapy imports every spider to run one, and another's module may need its own variables.

    They are set only if loading fails without them, and only while it is tried again.
    """

    variables: ClassVar[dict[str, str]] = {}

    @classmethod
    def from_settings(cls, settings: BaseSettings) -> Any:
        loader = load_object(settings[OWN_LOADER])
        try:
            return loader.from_settings(settings)
        except Exception:
            os.environ.update(cls.variables)
        try:
            return loader.from_settings(settings)
        finally:
            for name in cls.variables:
                os.environ.pop(name, None)
