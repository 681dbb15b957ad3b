"""Runs the tutorial's `sh` blocks. Its `bash` block only installs fleet, so it is left out."""

import csv
import re
import shlex
import subprocess
from pathlib import Path

from click.testing import CliRunner

from fleet.cli.main import cli
from fleet.local import page_paths
from fleet.local.servers import free_port

TUTORIAL = Path(__file__).parents[2] / "docs/tutorial.md"
PORT = re.compile(r"(?:(?<=127\.0\.0\.1:)|(?<=--site-port ))\d+")


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def test_the_tutorial_leads_to_exported_items(tmp_path, monkeypatch):
    ports = {}

    def on_free_ports(text):
        return PORT.sub(lambda port: ports.setdefault(port[0], str(free_port())), text)

    page = on_free_ports(TUTORIAL.read_text(encoding="utf-8"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FLEET_INVENTORY", raising=False)
    printed = {}
    try:
        for line in "".join(blocks(page, "sh")).splitlines():
            program, *args = shlex.split(line)
            if program == "cd":
                monkeypatch.chdir(*args)
                inventory = Path("inventory.toml")
                inventory.write_text(on_free_ports(inventory.read_text()))
            elif program == "fleet":
                result = CliRunner().invoke(cli, args, catch_exceptions=False)
                assert result.exit_code == 0, f"{line}\n{result.output}"
                printed[line] = result.stdout
            else:
                printed[line] = subprocess.check_output([program, *args], text=True)
    finally:
        CliRunner().invoke(cli, ["local", "down"])

    status_table, first_rows = blocks(page, "text")
    assert status_table.splitlines()[1].split() in map(
        str.split, printed["fleet status"].split("\n")
    )
    assert re.search(r"fbs +crawling +3 ", printed["fleet status"])
    assert printed["head -n 3 items.csv"].splitlines()[0] == first_rows.splitlines()[0]
    with Path("items.csv").open(newline="") as file:
        urls = [row["url"] for row in csv.DictReader(file)]
    assert len(urls) == len(set(urls)) == len(page_paths())
    assert f"{len(urls)} items" in page
