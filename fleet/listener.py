"""How a command tells its caller what is happening, and asks before it destroys data."""

import logging
import time

from fleet.errors import UsageError

log = logging.getLogger("fleet")
# Without a handler, Python would print warnings for a program that has not set up logging.
log.addHandler(logging.NullHandler())
_REMINDER_SECONDS = 86_400


class Listener:
    """This one logs everything and agrees to nothing. Its methods are called from any thread."""

    def tell(self, message: str) -> None:
        log.info("%s", message)

    def warn(self, message: str) -> None:
        log.warning("%s", message)

    def progress(
        self, activity: str, done: int | None = None, total: int | None = None, detail: str = ""
    ) -> None:
        """Called often. `done` and `total` are None where there is nothing to count."""
        log.debug("%s (%s of %s) %s", activity, done, total, detail)

    def confirm(self, question: str) -> None:
        """Return to agree, and raise to refuse."""
        raise UsageError(question, "Pass yes=True to go ahead.")


class Agreeing(Listener):
    """Passes everything on to another listener, with each question as a warning."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener

    def tell(self, message: str) -> None:
        self._listener.tell(message)

    def warn(self, message: str) -> None:
        self._listener.warn(message)

    def progress(
        self, activity: str, done: int | None = None, total: int | None = None, detail: str = ""
    ) -> None:
        self._listener.progress(activity, done, total, detail)

    def confirm(self, question: str) -> None:
        self.warn(question)


class OnlyWarnings(Listener):
    """For work in the background, which has nobody to ask and must not draw over the progress."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener

    def warn(self, message: str) -> None:
        self._listener.warn(message)


class Reminders:
    """The warnings of a loop, which meets the same trouble every round. Each comes once a day."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._said: dict[str, tuple[str, float]] = {}

    def warn(self, message: str, topic: str | None = None) -> None:
        """One with a `topic` also comes again after another about it, or after `clear`."""
        last, due = self._said.get(topic or message, ("", 0))
        if message != last or time.monotonic() >= due:
            self._said[topic or message] = message, time.monotonic() + _REMINDER_SECONDS
            self._listener.warn(message)

    def clear(self, topic: str) -> None:
        self._said.pop(topic, None)
