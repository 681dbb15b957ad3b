"""Results go to stdout; progress, messages and questions to stderr."""

import sys
import threading
from collections.abc import Callable, Iterable
from typing import Concatenate, ParamSpec, TypeVar

import click
from rich.console import Console, RenderableType
from rich.progress_bar import ProgressBar
from rich.status import Status
from rich.table import Table
from rich.text import Text

from fleet.cli.text import plain, plain_json, warning
from fleet.errors import FleetError, UsageError
from fleet.listener import Listener
from fleet.results import to_json

T = TypeVar("T")
P = ParamSpec("P")
_BAR_WIDTH = 24


class Terminal(Listener):
    def __init__(self, *, as_json: bool) -> None:
        self.as_json = as_json
        self.out = Console(markup=False, emoji=False, highlight=False)
        self.err = Console(markup=False, emoji=False, highlight=False, stderr=True)
        self.repeats_warnings = True
        self._warnings: set[str] = set()
        self._spinner: Status | None = None
        self._activity = ""
        self._lock = threading.Lock()

    @property
    def width(self) -> int:
        return self.out.width

    def show(
        self,
        result: T,
        render: Callable[Concatenate[T, P], Iterable[RenderableType]],
        *args: P.args,
        **options: P.kwargs,
    ) -> T:
        """Print the result as JSON, or else what `render` makes of it and the other arguments."""
        self.end_progress()
        if self.as_json:
            self.print_json(result, indent=2)
        for part in () if self.as_json else render(result, *args, **options):
            self.out.print(plain(part) if isinstance(part, str) else part, soft_wrap=_is_line(part))
        return result

    def print_json(self, result: object, indent: int | None = None) -> None:
        click.echo(to_json(result, indent))

    def print_lines(self, text: str, *, is_json: bool = False) -> None:
        """Exactly as they are for a pipe, and with control characters escaped for a person."""
        if sys.stdout.isatty():
            click.echo(plain_json(text) if is_json else plain(text).plain)
        else:
            click.echo(text.encode())

    def tell(self, message: str) -> None:
        self.err.print(plain(message), soft_wrap=True)

    def warn(self, message: str) -> None:
        if not self.repeats_warnings:
            if message in self._warnings:
                return
            self._warnings.add(message)
        self.err.print(warning("Warning: ") + plain(message), soft_wrap=True)

    def fail(self, error: FleetError) -> None:
        self.end_progress()
        self.err.print(plain("Error: ", "bold red") + plain(error.cause), soft_wrap=True)
        if error.next_step:
            self.tell(error.next_step)
        if self.as_json:
            fields = {"error": error.cause, "next_step": error.next_step or None}
            self.print_json(fields | error.details)

    def progress(
        self, activity: str, done: int | None = None, total: int | None = None, detail: str = ""
    ) -> None:
        with self._lock:
            if self._spinner:
                self._spinner.update(_progress_line(activity, done, total, detail))
            elif self.err.is_terminal:
                self._spinner = self.err.status(_progress_line(activity, done, total, detail))
                self._spinner.start()
            elif activity != self._activity:
                self.tell(f"{activity}...")
            self._activity = activity

    def show_live(self, view: RenderableType) -> None:
        """In place of the progress line, on a terminal."""
        with self._lock:
            if self._spinner:
                self._spinner.update(view)
            else:
                self._spinner = self.err.status(view)
                self._spinner.start()

    def end_progress(self) -> None:
        with self._lock:
            if self._spinner:
                self._spinner.stop()
                self._spinner = None

    def confirm(self, question: str) -> None:
        self.end_progress()
        if not sys.stdin.isatty():
            raise UsageError(question, "Confirm with --yes.")
        self.warn(question)
        try:
            agreed = click.confirm("Go on?", err=True)
        except click.Abort:
            raise KeyboardInterrupt from None
        if not agreed:
            raise UsageError("Not confirmed. Nothing was changed.", "Answer y to go ahead.")


def _progress_line(
    activity: str, done: int | None, total: int | None, detail: str
) -> RenderableType:
    if done is None or not total:
        return plain(activity if done is None else f"{activity} {done:,}")
    line = Table.grid(padding=(0, 1))
    bar = ProgressBar(total, done, width=_BAR_WIDTH)
    line.add_row(plain(activity), bar, plain(f"{done:,}/{total:,} {detail}".rstrip()))
    return line


def _is_line(part: RenderableType) -> bool:
    """Lines are left for the terminal to wrap, so that they can be searched and copied whole."""
    return isinstance(part, str | Text)
