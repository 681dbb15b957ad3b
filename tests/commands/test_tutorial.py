"""Follows the tutorial. Its `bash` block only installs fleet, so it is left out."""

import csv
import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import tomli_w
from click.testing import CliRunner

from fleet.cli.main import cli
from fleet.local.servers import free_port
from fleet.local.site import PRODUCTS, page_paths

TUTORIAL = Path(__file__).parents[2] / "docs/tutorial.md"
PORT = re.compile(r"(?:(?<=127\.0\.0\.1:)|(?<=--site-port ))\d+")
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)


class Reader:
    """Does as each block says, with free ports in place of the page's."""

    def __init__(self, monkeypatch):
        self._chdir, self._ports, self.printed = monkeypatch.chdir, {}, {}

    def on_free_ports(self, text):
        return PORT.sub(lambda port: self._ports.setdefault(port[0], str(free_port())), text)

    def follow(self, language, block):
        if language == "sh":
            for line in block.splitlines():
                self.printed[line] = self._type(*shlex.split(line))
        elif language == "python":
            Path(block.splitlines()[0].removeprefix("# ")).write_text(block)
        elif language == "toml":
            inventory = Path("inventory.toml")
            edited = tomllib.loads(inventory.read_text()) | tomllib.loads(block)
            inventory.write_text(tomli_w.dumps(edited))

    def _type(self, program, *args):
        if program == "cd":
            return self._chdir(*args)
        if program != "fleet":
            return subprocess.check_output([program, *args], text=True)
        result = CliRunner().invoke(cli, args, catch_exceptions=False)
        assert result.exit_code == 0, f"{args}\n{result.output}"
        if "--sample" in args:
            inventory = Path(args[-1], "inventory.toml")
            inventory.write_text(self.on_free_ports(inventory.read_text()))
        return result.stdout


def column(file, name):
    with Path(file).open(newline="") as rows:
        return sorted(row[name] for row in csv.DictReader(rows))


@pytest.mark.slow
def test_the_tutorial_leads_to_exported_items(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FLEET_INVENTORY", raising=False)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    reader = Reader(monkeypatch)
    page = reader.on_free_ports(TUTORIAL.read_text(encoding="utf-8"))
    try:
        for block in BLOCK.findall(page):
            reader.follow(*block)
    finally:
        CliRunner().invoke(cli, ["-i", f"{tmp_path}/playground/inventory.toml", "local", "down"])

    printed = reader.printed
    status_table, first_rows = (text for kind, text in BLOCK.findall(page) if kind == "text")
    assert status_table.splitlines()[1].split() in map(
        str.split, printed["fleet status"].split("\n")
    )
    assert re.search(r"fbs +crawling +3 ", printed["fleet status"])
    assert printed["head -n 3 items.csv"].splitlines()[0] == first_rows.splitlines()[0]
    urls = column("items.csv", "url")
    assert len(urls) == len(set(urls)) == len(page_paths())
    assert f"{len(urls)} items" in page

    products = sorted(PRODUCTS.values())
    assert column("prices.csv", "name") == column("shop/names.csv", "name") == products
    assert f"{len(products)} items" in page
    assert re.search(r"fbs +done.*\n.* prices .*done", printed["fleet runs"])
    assert re.search(r"nightly .*\n.*prices .* 02:30", printed["fleet schedules"])
    assert "`fleet run SPIDER" in printed["fleet init"]
    assert re.findall(r"\(([\w-]+)\)$", printed["fleet doctor"], re.MULTILINE) == []
