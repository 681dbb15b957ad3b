"""How a command is declared: its options, those that several share, and the way that it ends.

An option gives only its flag and its help. Its type, range and default are those of the argument
that it is named after, in the signature of the API's method.
"""

import functools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from inspect import Parameter, signature
from pathlib import Path
from typing import Any

import click

from fleet.api import Fleet
from fleet.arguments import Count, OneOf, Seconds, rule_of
from fleet.cli import completion
from fleet.cli.terminal import Terminal
from fleet.errors import Exit, FleetError
from fleet.results import Result

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def _none_if_empty(context: click.Context, param: click.Parameter, names: tuple[str, ...]) -> Any:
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
_IF_TAKEN = {"hosts": _HOST, "groups": _GROUP, "yes": _YES}


def fleet_command(*methods: Callable[..., Any]) -> Decorator:
    """Add the common options, and call the command with a `Fleet` and a `Terminal`.

    Its options are named as the arguments of these `methods`, or else as its own. It gets --host,
    --group and --yes if they take them. It returns its result, which gives the exit status.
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

        parameters = _parameters(run)
        for each in (function, *methods):
            parameters |= signature(each).parameters
        common = [add for name, add in _IF_TAKEN.items() if name in parameters]
        return with_options(*common, json_option, _INVENTORY)(run)

    return decorate


def option(*names: str, help: str, **details: Any) -> Decorator:
    """As `click.option`, above `fleet_command`."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        parameter = _parameters(command)[str(click.Option(names).name)]
        default = None if parameter.default in (Parameter.empty, ()) else parameter.default
        shown = f" Default: {default}." if default else ""
        derived = _kind_of(parameter) | ({} if default is None else {"default": default})
        return click.option(*names, help=help + shown, **derived | details)(command)

    return decorate


def spider_argument(command: Callable[..., Any]) -> Callable[..., Any]:
    required = _parameters(command)["spider"].default is Parameter.empty
    return click.argument("spider", required=required, shell_complete=completion.spiders)(command)


def _parameters(command: Callable[..., Any]) -> dict[str, Parameter]:
    """What `fleet_command` leaves on the function for the options above it."""
    parameters: dict[str, Parameter] = vars(command).setdefault("parameters", {})
    return parameters


def _kind_of(parameter: Parameter) -> dict[str, Any]:
    match rule_of(parameter):
        case Count(low, high, None):
            return {"type": click.IntRange(low, high), "metavar": "N"}
        case Count(low, high, str(word)):
            return {"type": _CountOrWord(low, high, word), "metavar": "N"}
        case Seconds(low, high):
            return {"type": _Seconds(low, high), "metavar": "S"}
        case OneOf(choices):
            return {"type": click.Choice(choices, case_sensitive=False)}
    return {"is_flag": True} if parameter.annotation is bool else {}


class _Seconds(click.FloatRange):
    name = "seconds"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        seconds = super().convert(value, param, ctx)
        if not math.isfinite(seconds):
            self.fail(f"{value} is not a number of seconds.", param, ctx)
        return seconds


class _CountOrWord(click.IntRange):
    def __init__(self, low: int, high: int | None, word: str) -> None:
        super().__init__(low, high)
        self._word = word

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if str(value).lower() == self._word:
            return self._word
        try:
            return super().convert(value, param, ctx)
        except click.BadParameter:
            self.fail(f"give a number from {self.min} to {self.max}, or {self._word}.", param, ctx)


def with_options(*options: Decorator) -> Decorator:
    return lambda command: functools.reduce(lambda f, add: add(f), reversed(options), command)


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


def run_option(help: str) -> Decorator:
    return click.option("--run", metavar="ID|last", shell_complete=completion.runs, help=help)


def _field_names(context: click.Context, param: click.Parameter, given: tuple[str, ...]) -> Any:
    return [name.strip() for group in given for name in group.split(",") if name.strip()]


export_options = with_options(
    option(
        "--fields",
        multiple=True,
        metavar="A,B",
        callback=_field_names,
        help="Only these fields, in this order.",
    ),
    option("--key", metavar="FIELD", help="Keep one record for each value of this field."),
    option("--table", metavar="NAME", help="The table or collection. Default: SPIDER."),
)


def pairs_option(*names: str, help: str) -> Decorator:
    """A repeatable NAME=VALUE option, given to the command as a dict, or None."""

    def parse(context: click.Context, param: click.Parameter, pairs: tuple[str, ...]) -> Any:
        if not all(name and sign for name, sign, _ in (pair.partition("=") for pair in pairs)):
            raise click.BadParameter("write it as NAME=VALUE.")
        return dict(pair.partition("=")[::2] for pair in pairs) or None

    return click.option(*names, multiple=True, metavar="NAME=VALUE", callback=parse, help=help)


def scrapy_options(verb: str = "Set") -> Decorator:
    return with_options(
        pairs_option("-a", "--arg", "args", help=f"{verb} a spider argument."),
        pairs_option("-s", "--set", "settings", help=f"{verb} a Scrapy setting."),
    )


timeout_option = option("--timeout", help="Give up waiting after this many seconds.")
input_options = with_options(
    option("--url", "urls", multiple=True, metavar="URL", help="A start URL."),
    option(
        "-f",
        "--file",
        "files",
        multiple=True,
        type=click.Path(allow_dash=True, readable=False),
        metavar="FILE",
        help="Lines, CSV, TSV, JSON, a sitemap or .xlsx, gzipped or not. - is standard input.",
    ),
    option("--format", help="The format of --file. Default: detected from its content."),
    option(
        "--encoding",
        metavar="NAME",
        help="The encoding of --file. Default: its byte order mark's, or UTF-8.",
    ),
    option("--column", metavar="NAME", help="The URL's column, its number, or its JSON key."),
    option("--scheme", help="Accept bare domains, and put this in front of them."),
    pairs_option("--meta", help="Add this text to every request's meta."),
    option(
        "--meta-column",
        "meta_columns",
        multiple=True,
        metavar="NAME",
        help="A column or JSON key to put in meta.",
    ),
    option("--columns-to-meta", help="Put all other columns or keys in meta."),
    option("--raw", help="Add each line as it is, without checking it."),
    option("--skip-invalid", help="Add the good entries despite bad ones."),
)
seed_options = with_options(
    input_options, option("--priority", help="Above 0, these seeds are taken before others.")
)
