"""The placeholders in arguments and outputs, such as {date-1d:%d/%m/%Y} and {spider}."""

import re
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo

from fleet.errors import UsageError, suggest

_DATE = re.compile(
    r"\{(?P<name>date|last_success)(?:(?P<count>[-+][0-9]{1,4})(?P<unit>[dw]))?"
    r"(?::(?P<format>[^|]+))?(?:\|(?P<first>.+))?\}"
)
# Whatever was likely meant as one. JavaScript's {date: 1} and GraphQL's {date title} were not.
_NAME = r"(?:date|last[-_]?success)"
_MORE = r"""(?:\s*[-+|]|[ _]?[0-9]+[dw]\b|:[^{}%"']*%|:(?![\s"'0-9{\[]))[^{}]*"""
_MEANT = re.compile(
    rf"\{{\{{{_NAME}(?:{_MORE})?\}}\}}|(?<!\$)\{{{_NAME}(?:\}}|{_MORE}\}}?)", re.IGNORECASE
)
_CODE = re.compile(r"%-?.?")
_KNOWN_CODE = re.compile(r"%-?[aAbBcdDefFGHIjmMpsSTuUVwWxXyYzZ%]")
_IN_OUTPUT = re.compile(r"(?<!\$)\{([^{}]*)\}")
_FORM = (
    "Write it like {date}, {date-1d}, {date-2w:%d/%m/%Y} or {last_success:%d/%m/%Y|2026-01-01}. "
    "To pass braces on as they are, double them."
)


@dataclass(frozen=True)
class Times:
    """What dates are reckoned from. No `zone` stands for this machine's.

    Until like runs have had a `last_success`, they go by when their `first_run` was made.
    """

    now: float
    zone: tzinfo | None = None
    last_success: float | None = None
    first_run: float | None = None


def dates_in(texts: Iterable[str]) -> list[str]:
    """The date placeholders, with their braces. Near misses are among them."""
    return [found for text in texts for found in _MEANT.findall(text)]


def check_dates(text: str) -> None:
    for placeholder in dates_in([text]):
        date_of(placeholder, Times(time.time()))


def date_of(placeholder: str, times: Times) -> str:
    if placeholder.startswith("{{"):
        return placeholder[1:-1]
    if not placeholder.endswith("}"):  # The rest of the text may be a secret.
        start = re.split(r"[^{\w]", placeholder)[0]
        raise UsageError(
            f"A placeholder that begins with {start} is not closed.",
            f"{_FORM} In --each, put a value that has a comma in double quotes.",
        )
    parts = _DATE.fullmatch(placeholder)
    if not parts or (parts["first"] and parts["name"] == "date"):
        raise UsageError(f"{placeholder} is not a date that fleet can fill in.", _FORM)
    form = parts["format"] or "%Y-%m-%d"
    if not (codes := _CODE.findall(form)) or not all(map(_KNOWN_CODE.fullmatch, codes)):
        raise UsageError(f"The format in {placeholder} is not one of strftime's.", _FORM)
    first = parts["first"] and _first_value(placeholder, parts["first"], form, times.zone)
    days = int(parts["count"] or 0) * (7 if parts["unit"] == "w" else 1)
    if parts["name"] == "date":
        moment = times.now
    elif times.last_success is not None:
        moment = times.last_success
    elif first:
        return first
    else:
        moment, days = times.first_run or times.now, days - 1
    # By the calendar, as a day on which the clocks change does not have 24 hours.
    return _written(datetime.fromtimestamp(moment, times.zone) + timedelta(days), form, times.zone)


def _first_value(placeholder: str, text: str, form: str, zone: tzinfo | None) -> str:
    """It may be written in the format, or in ISO 8601."""
    with suppress(ValueError, OverflowError, re.error):
        if not re.match(r"\d{4}-\d\d-\d\d", text):
            datetime.strptime(text, form.replace("%-", "%"))
            return text
        moment = datetime.fromisoformat(text)
        return _written(moment.replace(tzinfo=moment.tzinfo or zone), form, zone)
    raise UsageError(f"What follows the | in {placeholder} is not a date.", _FORM)


def _written(moment: datetime, form: str, zone: tzinfo | None) -> str:
    moment = moment.astimezone(zone)
    # strftime would take the time for this machine's.
    return moment.strftime(
        _CODE.sub(lambda code: str(int(moment.timestamp())) if code[0] == "%s" else code[0], form)
    )


def filled(template: str, values: Mapping[str, str], fit: Callable[[str, str], str]) -> str:
    """An output's name, in which all braces are placeholders. `values` are by what they enclose."""

    def value_of(match: re.Match[str]) -> str:
        if match[1] not in values:
            raise UsageError(
                f"{match[0]} is no placeholder, and no argument of {values['spider']}'s run.",
                suggest(match[1], values),
            )
        return fit(match[1], values[match[1]])

    return _IN_OUTPUT.sub(value_of, template)
