"""Compares what commands print with the files in tests/golden."""

import json
import os
import re
from difflib import unified_diff
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "golden"
# The fields whose values differ from one time or machine to the next. Only their types are kept.
VARYING = re.compile(
    r"time|.*_at|.*_time|(.*_)?seconds|.*_per_second|(.*_)?bytes|cpu_percent|load|cpus|pid"
    r"|hostname|system|deployed_by|commit|next_run|Date|Server"
    r"|python|scrapy|scrapy-redis|scrapyd|twisted|redis|w3lib"
)
# Names that are made up afresh. Each gets a number, so that a file shows which are the same.
MADE_UP = {
    "job": re.compile(r"<epoch>-[0-9a-f]{10}-[0-9a-z]+"),
    "release": re.compile(r"<epoch>-[0-9a-f]{10}"),
    "run": re.compile(r"\b[0-9a-f]{8}\b"),
    "event": re.compile(r"\b[0-9a-f]{16}\b"),
}
PATTERNS = {
    r"127\.0\.0\.1:\d+": "<address>",
    r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d": "<time>",
    r"(?<=\.)[sp][0-9a-f]{8}\.\d+\b": "<page>",
    r"\b\d{10}(?=-)": "<epoch>",
}
# The rest of Scrapy's stats depend on its version.
STATS = ("downloader/request_count", "finish_reason", "item_scraped_count", "start_time")


class Golden:
    def __init__(self, rig, names):
        """`names` has the text to put in place of each address, folder and the like."""
        self._rig, self._names = rig, names
        self._made_up = {kind: [] for kind in MADE_UP}
        self._differences = []

    def check(self, name, *args, exit=0):
        printed = self._rig.run(*args, "--json", exit=exit).stdout
        is_lines = not printed.startswith(("{\n", "[\n"))
        documents = printed.splitlines() if is_lines else [printed]
        self.compare(name, *map(json.loads, documents))

    def compare(self, name, *documents):
        file = FOLDER / f"{name}.json"
        steady = [self._steady(document) for document in documents]
        text = json.dumps(steady[0] if len(steady) == 1 else steady, indent=2, sort_keys=True)
        if os.environ.get("FLEET_TEST_REWRITE_GOLDEN"):
            file.write_text(f"{text}\n")
        lines = file.read_text().splitlines(), text.splitlines()
        self._differences += unified_diff(*lines, str(file), "printed", lineterm="")

    def assert_unchanged(self):
        """At the end of a story, so that one failure shows all that has changed."""
        assert not self._differences, "\n".join(["", *self._differences])

    def _steady(self, value, field=""):
        if isinstance(value, dict):
            keys = STATS if field == "stats" else sorted(value)
            return {key: self._steady(value[key], key) for key in keys}
        if isinstance(value, list):
            return [self._steady(each, field) for each in value]
        if value is not None and VARYING.fullmatch(field):
            return "<text>" if isinstance(value, str) else "<number>"
        return self._steady_text(value) if isinstance(value, str) else value

    def _steady_text(self, text):
        for name, placeholder in self._names.items():
            text = text.replace(name, placeholder)
        for pattern, placeholder in PATTERNS.items():
            text = re.sub(pattern, placeholder, text)
        for kind, pattern in MADE_UP.items():
            seen = self._made_up[kind]
            for name in pattern.findall(text):
                seen += [name] * (name not in seen)
                text = text.replace(name, f"<{kind} {seen.index(name) + 1}>")
        return text
