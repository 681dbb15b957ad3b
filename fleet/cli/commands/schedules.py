import click

from fleet.api import Fleet
from fleet.cli.options import example, fleet_command
from fleet.cli.terminal import Lines, Terminal
from fleet.cli.text import UNKNOWN, problems, table
from fleet.commands.schedules import ScheduleList


@click.command("schedules", epilog=example("fleet schedules --json"))
@fleet_command(hosts=False)
def command(fleet: Fleet, terminal: Terminal) -> ScheduleList:
    """Show when each schedule was last due and is next due, in its own time zone."""
    result = terminal.show(fleet.schedules(), render)
    for warning in result.warnings:
        terminal.warn(warning)
    return result


def render(result: ScheduleList) -> Lines:
    if not result.schedules:
        yield "There are no schedules. Add [schedules.NAME] to the inventory."
    else:
        never = UNKNOWN if result.redis_error else "never"
        rows = [
            (
                f"{row.name}\n{row.spider}",
                f"{row.cron}\n{row.timezone}",
                f"{_short(row.last_run)}\n{row.outcome}" if row.last_run else never,
                (_short(row.next_run) if row.next_run else "never") + "\ndue" * row.overdue,
            )
            for row in result.schedules
        ]
        yield table(("Schedule, spider", "When", "Last run", "Next run"), rows)
    for row in result.schedules:
        if row.detail and row.outcome != "started":
            yield f"{row.name}: {row.detail}"
    yield from problems([("Redis", result.redis_error)])
    if result.supervisor:
        yield f"{result.supervisor} is supervising."
    elif result.schedules and not result.redis_error:
        yield "No supervisor is running now. Only `fleet supervise` starts these."


def _short(moment: str) -> str:
    """On two lines, which leaves room at 80 columns for long names and time zones."""
    return moment[:19].replace("T", "\n").removesuffix(":00")
