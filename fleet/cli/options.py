"""What commands share: their common options, and the way that they end."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from fleet.api import Fleet
from fleet.cli import completion
from fleet.cli.terminal import Terminal
from fleet.errors import Exit, FleetError
from fleet.inventory.hosts import MAX_WORKERS
from fleet.results import Result

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def _none_if_empty(context: click.Context, option: click.Parameter, names: tuple[str, ...]) -> Any:
    return names or None


json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
_INVENTORY = click.option(
    "-i",
    "--inventory",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Default: FLEET_INVENTORY, or the nearest inventory.toml.",
)
_HOST = click.option(
    "--host",
    "hosts",
    multiple=True,
    metavar="NAME",
    shell_complete=completion.hosts,
    callback=_none_if_empty,
    help="Only this host.",
)
_GROUP = click.option(
    "--group",
    "groups",
    multiple=True,
    metavar="NAME",
    shell_complete=completion.groups,
    callback=_none_if_empty,
    help="Only this group.",
)
_YES = click.option("-y", "--yes", is_flag=True, help="Answer yes to any question.")


def fleet_command(*, hosts: bool = True, asks: bool = False) -> Decorator:
    """Add the common options, and call the command with a `Fleet` and a `Terminal`.

    The command's other options, --host, --group and --yes too, are named as the API's arguments.
    It returns its result, which gives the exit status.
    """

    def decorate(function: Callable[..., Result | Exit | None]) -> Callable[..., Any]:
        @functools.wraps(function)
        def run(inventory: Path | None, as_json: bool, **options: Any) -> None:
            context = click.get_current_context()
            with reporting(as_json=as_json) as terminal:
                file = inventory or context.find_root().params.get("inventory")
                fleet = Fleet.load(file, listener=terminal)
                with fleet.explaining_redis():
                    result = function(fleet, terminal, **options)
            context.exit(result.exit if isinstance(result, Result) else result or Exit.OK)

        common = [_HOST, _GROUP] * hosts + [_YES] * asks + [json_option, _INVENTORY]
        return with_options(common)(run)

    return decorate


def with_options(options: Sequence[Decorator]) -> Decorator:
    return lambda command: functools.reduce(lambda f, option: option(f), reversed(options), command)


@contextmanager
def reporting(*, as_json: bool) -> Iterator[Terminal]:
    """A terminal on which a FleetError becomes a message and an exit status."""
    terminal = Terminal(as_json=as_json)
    try:
        yield terminal
    except (FleetError, KeyboardInterrupt) as raised:
        # An interruption may have an error as its cause, which says how far the command got.
        error = raised if isinstance(raised, FleetError) else raised.__cause__
        if not isinstance(error, FleetError):
            raise
        terminal.fail(error)
        click.get_current_context().exit(error.exit)
    finally:
        terminal.end_progress()


def spider_argument(*, required: bool = True) -> Decorator:
    return click.argument("spider", required=required, shell_complete=completion.spiders)


def run_option(help: str) -> Decorator:
    help = f"{help} Give its id, or last."
    return click.option("--run", metavar="ID", shell_complete=completion.runs, help=help)


def _field_names(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> Any:
    return [name.strip() for group in given for name in group.split(",") if name.strip()]


export_options = with_options(
    (
        click.option(
            "--fields",
            multiple=True,
            metavar="A,B",
            callback=_field_names,
            help="Only these fields, in this order.",
        ),
        click.option(
            "--key", metavar="FIELD", help="Keep one record for each value of this field."
        ),
        click.option("--table", metavar="NAME", help="The table or collection. Default: SPIDER."),
    )
)


def pairs_option(*names: str, help: str) -> Decorator:
    """A repeatable NAME=VALUE option, given to the command as a dict, or None."""

    def parse(context: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> Any:
        if not all(name and sign for name, sign, _ in (pair.partition("=") for pair in pairs)):
            raise click.BadParameter("write it as NAME=VALUE.")
        return dict(pair.partition("=")[::2] for pair in pairs) or None

    return click.option(*names, multiple=True, metavar="NAME=VALUE", callback=parse, help=help)


def count_option(*names: str, low: int = 0, high: int | None = None, **options: Any) -> Decorator:
    return _number_option(names, type=click.IntRange(low, high), **{"metavar": "N"} | options)


def seconds_option(
    *names: str, low: float = 0, high: int | None = None, **options: Any
) -> Decorator:
    return _number_option(names, type=_Seconds(low, high), metavar="S", **options)


def _number_option(names: Sequence[str], help: str, **options: Any) -> Decorator:
    default = f" Default: {options['default']}." if options.get("default") else ""
    return click.option(*names, help=help + default, **options)


class _Seconds(click.FloatRange):
    name = "seconds"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        seconds = super().convert(value, param, ctx)
        if not math.isfinite(seconds):
            self.fail(f"{value} is not a number of seconds.", param, ctx)
        return seconds


class WorkerCount(click.IntRange):
    def __init__(self) -> None:
        super().__init__(0, MAX_WORKERS)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if str(value).lower() == "auto":
            return "auto"
        try:
            return super().convert(value, param, ctx)
        except click.BadParameter:
            self.fail(f"give a number from 0 to {MAX_WORKERS}, or auto.", param, ctx)


def example(*lines: str) -> str:
    """An epilog that click does not rewrap."""
    return "\b\nExample:\n" + "\n".join(f"  {line}" for line in lines)
