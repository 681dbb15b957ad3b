"""Follows the tutorial. Its `bash` block only installs fleet, so it is left out."""

import csv
import json
import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import requests
import tomli_w
from click.testing import CliRunner

from fleet.cli.main import cli
from fleet.local.servers import free_port
from fleet.local.site import ON_SALE, PRODUCTS, SOLD_OUT, page_paths

TUTORIAL = Path(__file__).parents[2] / "docs/tutorial.md"
PORT = re.compile(r"(?:(?<=127\.0\.0\.1:)|(?<=--site-port ))\d+")
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)
# Done on the tutorial's servers before its last block, as a reader might.
NEW_PROJECT = """
```sh
scrapy startproject shop
cd shop
fleet init
```
```toml
redis.url = "redis://127.0.0.1:6390/0"
hosts.local.url = "http://127.0.0.1:6801"
```
```python
# shop/spiders/names.py
import scrapy

class NamesSpider(scrapy.Spider):
    name = "names"
    start_urls = ["http://127.0.0.1:8900/"]

    def parse(self, response):
        for name in response.css("li.product a::text").getall():
            yield {"name": name.strip()}
        yield from response.follow_all(css="a.page")
```
```sh
fleet deploy
fleet doctor
fleet run names -s DOWNLOAD_DELAY=0 -o names.csv
cd ..
```
"""


class Reader:
    """Does as each block says, with free ports in place of the page's."""

    def __init__(self, monkeypatch):
        self._chdir, self._ports, self.printed = monkeypatch.chdir, {}, {}

    def on_free_ports(self, text):
        return PORT.sub(lambda port: self._ports.setdefault(port[0], str(free_port())), text)

    def follow(self, language, block):
        if language == "sh":
            for line in block.splitlines():
                command, _, status = map(str.strip, line.partition("# exits with"))
                self.printed[command] = self._type(*shlex.split(command), exit=int(status or 0))
        elif language == "diff":
            old, new = (line[1:] for line in block.splitlines())
            spider = Path("sample_project/sample/spiders/prices.py")
            spider.write_text(spider.read_text().replace(old, new))
        elif language == "python":
            Path(block.splitlines()[0].removeprefix("# ")).write_text(block)
        elif language == "toml":
            inventory = Path("inventory.toml")
            edited = tomllib.loads(inventory.read_text()) | tomllib.loads(block)
            inventory.write_text(tomli_w.dumps(edited))

    def _type(self, program, *args, exit):
        if program == "cd":
            return self._chdir(*args)
        if program == "curl":
            _, method, url = args
            return requests.request(method, url, timeout=60).raise_for_status()
        if program != "fleet":
            return subprocess.check_output([program, *args], text=True)
        result = CliRunner().invoke(cli, args, catch_exceptions=False)
        assert result.exit_code == exit, f"{args}\n{result.output}"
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
    *blocks, clean_up = BLOCK.findall(page)
    try:
        for block in (*blocks, *BLOCK.findall(reader.on_free_ports(NEW_PROJECT)), clean_up):
            reader.follow(*block)
    finally:
        CliRunner().invoke(cli, ["-i", f"{tmp_path}/playground/inventory.toml", "local", "down"])

    printed = reader.printed
    [status_table] = (text for kind, text in blocks if kind == "text")
    assert status_table.splitlines()[1].split() in map(
        str.split, printed["fleet status"].split("\n")
    )
    assert re.search(r"fbs +crawling +3 ", printed["fleet status"])
    urls = column("items.csv", "url")
    assert len(urls) == len(set(urls)) == len(page_paths()) - 1  # One product has sold out.
    assert f"{len(urls)} items" in page

    products = sorted(PRODUCTS.values())
    assert f"{len(products)} items" in page
    assert "callback raised ValueError" in printed["fleet failed prices"]
    assert 'class="cost"' in next(text for line, text in printed.items() if "fleet pages" in line)
    changes = [json.loads(line) for line in printed["cat changes.jsonl"].splitlines()]
    assert sorted((each["change"], each["item"]["name"]) for each in changes) == [
        ("changed", PRODUCTS[ON_SALE]),
        ("removed", PRODUCTS[SOLD_OUT]),
    ]
    products.remove(PRODUCTS[SOLD_OUT])
    assert column("prices.csv", "name") == column("shop/names.csv", "name") == products
    assert f"{len(products)} items" in page
    second_night = printed["fleet run prices -o prices.csv --changes changes.jsonl"]
    assert re.search(r"Unchanged: 2\d of 28 pages", second_night)
    assert re.search(r"fbs +done.*\n.* prices .*done", printed["fleet runs"])
    assert re.search(r"nightly .*\n.*prices .* 02:30", printed["fleet schedules"])
    assert "`fleet run SPIDER" in printed["fleet init"]
    assert re.findall(r"\(([\w-]+)\)$", printed["fleet doctor"], re.MULTILINE) == []
