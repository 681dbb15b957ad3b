"""Finding a request's kept page, and judging a trial by its pages."""

from types import SimpleNamespace

from twisted.internet import error

from fleet.runs.verdict import checks_of_replayed_trial
from fleet.storage.lookup import Lookup
from fleet.storage.pages import Entry, Key, Page
from fleet.worker.runtime.recording import error_of


def lookup_of(*pages):
    plain = Entry("f", "", "", 0, "http://shop.test/", "GET", 200, 0)
    entries = [plain._replace(time=n, id=str(n), **fields) for n, fields in enumerate(pages)]
    return Lookup(SimpleNamespace(entries=lambda: iter(entries)))


def taken(lookup, key, *callers):
    group = lookup.find(key)
    return [(entry := lookup.take_next(group, caller)) and entry.id for caller in callers]


def test_repeats_come_in_order_and_each_caller_gets_its_own():
    lookup = lookup_of({"caller": "a"}, {"caller": "b"}, {"caller": "a"}, {"caller": "c"})
    assert taken(lookup, Key("f"), "b", "a", "a", "renamed", "a") == ["1", "0", "2", "3", None]


def test_what_retry_fetched_again_replaces_what_had_failed():
    lookup = lookup_of({"status": 503}, {"failed": True}, {"status": 503, "is_retry": True}, {})
    assert taken(lookup, Key("f"), "", "", "") == ["2", "3", None]


def test_no_account_gets_the_page_of_another():
    lookup = lookup_of({"jar": "ann"}, {"jar": "bob"}, {"fingerprint": "g", "jar": "ann"})
    assert taken(lookup, Key("f", "bob"), "") == ["1"]
    assert lookup.find(Key("g", "bob")) is lookup.find(Key("f", "new")) is None
    assert taken(lookup, Key("g", "new"), "") == ["2"]


def test_a_kept_error_has_its_class_and_its_words():
    def rebuilt(*kept):
        return error_of(Page("http://shop.test/", "GET", True, error=list(kept)))

    words = str(error.TimeoutError("after 3 s"))
    timeout = rebuilt("twisted.internet.error.TimeoutError", words)
    assert (isinstance(timeout, error.TimeoutError), str(timeout)) == (True, words)
    for path in ("gone.Lost", "os.getpid"):
        other = rebuilt(path, "why")
        assert (type(other).__name__, str(other)) == (path.partition(".")[2], "why")


def test_a_field_misses_only_if_its_count_and_its_share_fall():
    def missed(now):
        checks = checks_of_replayed_trial(0, {"": 10, "name": 10, "sale": 2}, now)
        return [check.name for check in checks if check.is_missed]

    assert missed({"": 5, "name": 5, "sale": 1}) == missed({"": 20, "name": 20, "sale": 2}) == []
    assert missed({"": 10, "name": 10, "sale": 1}) == ["filled.sale"]
    assert missed({}) == ["filled.name", "filled.sale"]
