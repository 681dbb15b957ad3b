"""What date placeholders come to, and which braces are none."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from fleet import UsageError
from fleet.inventory import load_inventory
from fleet.placeholders import Times, date_of, dates_in
from fleet.store.project.spiders import with_dates

BERLIN = ZoneInfo("Europe/Berlin")


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=BERLIN).timestamp()


# The clocks went forward on the 29th, and in UTC it is still that day.
NOW = at("2026-03-30 00:30")


def fill(text, **times):
    times = Times(NOW, BERLIN, **times)
    return with_dates(text, {each: date_of(each, times) for each in dates_in([text])})


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("{date}", "2026-03-30"),
        ("{date-1d}..{date+1d}", "2026-03-29..2026-03-31"),
        ("{date-2w}", "2026-03-16"),
        ("{date-1d:%d/%m/%Y}", "29/03/2026"),
        ("{date:%-d %b, %H:%M%z}", "30 Mar, 00:30+0200"),
        ("{date:%s}", str(int(NOW))),
        ('{"from": "{date}", "to": {"n": {date:%Y}}}', '{"from": "2026-03-30", "to": {"n": 2026}}'),
        ("{{date}} ${date} {date}", "{date} ${date} 2026-03-30"),
        ("{last_success}", "2026-03-29"),
        ("{last_success|2026-01-02}", "2026-01-02"),
        ("{last_success-1d:%d/%m/%Y|2026-01-02}", "02/01/2026"),
        ("{last_success:%d/%m/%Y|02/01/2026}", "02/01/2026"),
    ],
)
def test_dates_are_filled_in(text, value):
    assert fill(text) == value


def test_the_last_success_wins_over_the_first_nights_value():
    success, first = at("2026-03-20 23:30"), at("2026-03-10 02:00")
    text = "{last_success} {last_success-1w:%d/%m|2026-01-01}"
    assert fill(text, last_success=success, first_run=first) == "2026-03-20 13/03"
    assert fill(text, first_run=first) == "2026-03-09 01/01"


@pytest.mark.parametrize(
    "text",
    ['{"date": 1}', "{date: 1}", "{date:{$gt:1}}", "{date title}", "{dates} {date_to} {spider} {}"],
)
def test_other_braces_stay(text):
    assert fill(text) == text


@pytest.mark.parametrize(
    "text",
    [
        *("{date-1x}", "{date-1}", "{date - 1d}", "{date1d}", "{Date}", "{last-success}"),
        *("{date:YYYY-MM-DD}", "{date:%Q}", "{date:}", "{date|2026-01-01}", "{date-99999w}"),
        *("{last_success|2026-13-01}", "{last_success|{date-7d}}", "{date:%b %d&key=hunter2"),
    ],
)
def test_a_near_miss_is_refused(text):
    with pytest.raises(UsageError, match="Write it like") as raised:
        fill(text)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('[spiders.s]\nargs = { since = "{date-1x}" }', "args.since has a mistake"),
        ('args = { since = "{date-1x}" }', "args.since has a mistake"),
        ('each = { since = ["{date}", "{date-1x}"] }', "each.since has a mistake"),
        ('key = "sku"', "key says how to write the output"),
    ],
)
def test_an_inventory_is_refused_before_the_night(tmp_path, keys, message):
    file = tmp_path / "inventory.toml"
    file.write_text(
        '[project]\nname = "p"\n[redis]\nurl = "redis://127.0.0.1:1"\n'
        '[hosts.a]\nurl = "http://127.0.0.1:1"\n'
        f'[schedules.n]\ncommand = "run"\nspider = "s"\ncron = "@daily"\n{keys}'
    )
    with pytest.raises(UsageError, match=message):
        load_inventory(file)
