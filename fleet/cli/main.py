"""The `fleet` command. Nothing slow is imported until a command has been chosen."""

import atexit
import gc
import io
import os
import sys
from importlib import import_module
from pathlib import Path

import click
from click.shell_completion import CompletionItem

from fleet.errors import Exit, suggest

_OBJECTS_BETWEEN_COLLECTIONS = 50_000
SECTIONS = {
    "Run any spider to its end": {
        "deploy": "Build the project once and upload it to every host.",
        "try": "Try the working folder's code on a few pages.",
        "run": "Run spiders to their end, and write their items.",
        "runs": "List runs, or show one.",
    },
    "Keep a lasting Scrapy-Redis crawl": {
        "start": "Add start URLs and start workers on every host.",
        "seed": "Add start URLs from flags, files or standard input.",
        "restart": "Move running workers to the current release.",
        "forget": "Let some URLs be crawled again.",
    },
    "Follow a run or a lasting crawl": {
        "status": "Show hosts, runs, queues and items.",
        "wait": "Wait until runs or a lasting crawl are done.",
        "stop": "Stop runs, and pause lasting crawls.",
        "items": "Show items, or export them to a file or a database.",
        "jobs": "List pending, running and ended jobs, and how they ended.",
        "logs": "Show or follow the workers' logs, merged.",
    },
    "Inspect, steer and repair": {
        "failed": "List failed requests, by reason.",
        "retry": "Put failed requests back in the queue.",
        "pages": "List, show or export the pages that a run has kept.",
        "queue": "Show the next requests, top domains and memory.",
        "sites": "Show each site's queue, pages, failures and state.",
        "throttle": "Show or change the fleet-wide rate limit for each site.",
        "exclude": "Drop a domain or a pattern of URLs, queued and future.",
        "reset": "Clear a lasting crawl, or discard a run.",
    },
    "Manage deployed code": {
        "releases": "List the releases, and which hosts have them.",
        "rollback": "Make an earlier release current.",
        "undeploy": "Remove the project from hosts.",
    },
    "Work unattended": {
        "supervise": "Replace crashed workers, start what is due, send alerts.",
        "schedules": "Show when each schedule was last due, and is next due.",
        "dashboard": "Serve a read-only page with charts, and metrics.",
    },
    "Set up and check": {
        "init": "Write an inventory for an existing project.",
        "doctor": "Check the hosts, Redis and the crawls for problems.",
        "completion": "Print the script for shell completion.",
        "local": "Start or stop the inventory's Redis and hosts locally.",
        "demo": "Deploy, crawl and clean up, on a temporary fleet.",
    },
}
COMMANDS = {name: summary for section in SECTIONS.values() for name, summary in section.items()}
# Each module of `fleet.cli.commands`, and the commands that it defines as `NAME_command`.
MODULES = {
    "releases": ("deploy", "rollback", "releases", "undeploy"),
    "runs": ("run", "runs", "try"),
    "start": ("start", "restart"),
    "stop": ("stop", "reset"),
    "status": ("status", "wait"),
    "queue": ("seed", "queue", "forget", "exclude"),
    "failures": ("failed", "retry"),
    "pages": ("pages",),
    "sites": ("sites", "throttle"),
    "jobs": ("jobs", "logs"),
    "supervisor": ("supervise", "schedules"),
    "dashboard": ("dashboard",),
    "setup": ("init", "local", "demo"),
    "completion": ("completion",),
    "items": ("items",),
    "doctor": ("doctor",),
}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        for noun, names in MODULES.items():
            if cmd_name in names:
                module = import_module(f"fleet.cli.commands.{noun}")
                command: click.Command = getattr(module, f"{cmd_name}_command")
                return command
        if ctx.resilient_parsing or cmd_name.startswith("-"):
            return None
        raise click.UsageError(f"There is no command '{cmd_name}'. {suggest(cmd_name, COMMANDS)}")

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, summaries in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(8), text) for name, text in summaries.items()])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        names = [name for name in COMMANDS if name.startswith(incomplete)]
        commands = [CompletionItem(name, help=COMMANDS[name]) for name in names]
        return commands + click.Command.shell_complete(self, ctx, incomplete)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            click.echo("\nInterrupted. It is safe to run the command again.", err=True)
            ctx.exit(Exit.INTERRUPTED)
        except BrokenPipeError:  # The reader, such as `head`, has all it wants.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(Exit.OK)


@click.group("fleet", cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "-i",
    "--inventory",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Default: FLEET_INVENTORY, or the nearest inventory.toml.",
)
@click.version_option(package_name="scrapyd-fleet", prog_name="fleet")
def cli(inventory: Path | None) -> None:
    """Run Scrapy crawls on many Scrapyd hosts."""


def example(*lines: str) -> str:
    """An epilog that click does not rewrap."""
    return "\b\nExample:\n" + "\n".join(f"  {line}" for line in lines)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):  # Whatever the locale, any name can be printed.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # Imports and records make many objects and little garbage, which is then seldom looked for.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    cli(prog_name="fleet")
