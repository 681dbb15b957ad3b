"""Every form of input gives the seeds of a clean file, or a message that names the cause."""

import gzip
import json
from itertools import product

import pytest
from click.testing import CliRunner

from fleet.cli.main import cli
from fleet.crawls.seeding import as_json
from fleet.seeds.urls import url_problem

A, B, C = URLS = ["https://a.example/1?x=1,2#top", "https://bücher.example/é", "http://c.example"]
LINES = "\n".join(URLS)
TABLE = f'name,url\nOne,"{A}"\n"Two, ""2""\nInc",{B}\nThree,{C}\n'
INVENTORY = """
project = { name = "p", path = "." }
redis = { url = "redis://127.0.0.1:1/0" }
hosts.a = { url = "http://127.0.0.1:1" }
"""


@pytest.fixture
def preview(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "inventory.toml").write_text(INVENTORY)

    def run(content, *flags, name="in.txt", exit=0):
        data = content.encode() if isinstance(content, str) else content
        if name:
            (tmp_path / name).write_bytes(data)
        source = ["--file", name] if name else []
        command = ["-i", "inventory.toml", "seed", "s", "--dry-run", *source, *flags]
        result = CliRunner().invoke(cli, command, data, catch_exceptions=False)
        assert result.exit_code == exit, result.output
        return result

    return run


def objects(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


FORMS = {
    "no final newline": LINES,
    "comments": f"# shops, mostly\n\n  {A}  \n#{C}/off\n{B} # books\n\u200b{C}\xa0\n\n",
    "crlf and bom": "\ufeff" + LINES.replace("\n", "\r\n"),
    "cr": LINES.replace("\n", "\r"),
    "utf-16": LINES.encode("utf-16"),
    "gzipped utf-16 table": gzip.compress(TABLE.encode("utf-16"), mtime=0),
    "one column": f'Our shops\n\nURL\n"{A}"\n{B}\n{C}',
    "table": TABLE,
    "titles": f"Shops, 2026,\n,,\n{TABLE},\n",
    "semicolons": f"sep=;\nName;Adresse\nx;{A}\ny;{B}\nz;{C}",
    "no header": f"1\t{A}\n2\t{B}\n3\t{C}",
    "url first, no header": f'"{A}",Shop A\n{B},Shop B\n{C},Shop C',
    "other urls": f"logo; Link\n{C}/1.png; {A}\n{C}/2.png; {B}\n{C}/3.png; {C}",
    "json lines": f"{json.dumps({'url': A})}\n\n{json.dumps(B)}\n{json.dumps({'URL': C})}",
    "array": json.dumps(URLS),
    "array of objects": json.dumps([{"url": url} for url in URLS], indent=2),
    "objects over lines": "\n".join(json.dumps({"url": url}, indent=2) for url in URLS),
}


@pytest.mark.parametrize("name", ["in.txt", None])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_seeds(preview, form, name):
    assert preview(FORMS[form], name=name).stdout.splitlines() == URLS


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (f"example.com\n{A}", [], "line 1: 'example.com': it does not start with http"),
        (f"not a url\n{A}", [], "line 1"),
        (f"{A}\n{C}/x some title", [], "line 2: 'http://c.example/x some title': it has a space"),
        (f"{C} Shoes, new in | Shop", [], "it has a space"),
        (f"Shoes {C}", [], "it does not start with http"),
        (f"{B} {C}", [], "it is more than one URL"),
        (f"{C}\n" * 9000 + "12345", [], "line 9001: '12345'"),
        (f"{TABLE}Four,\n", [], "line 6: 'Four,': its URL cell is empty"),
        (f"name,site\nx,example.com\ny,{C}", [], "line 2: 'example.com'"),
        (f"name,url\nx,{A}", [], "3 cells, not 2"),
        (f'url,name\n{B},"open\n{C},x\n', [], "quote on line 2"),
        (f"from,to\n{B},{C}", [], "several columns: from, to"),
        (f"{C}/1,a\n{C}/2,b", [], "--format lines or --format csv"),
        (TABLE, ["--column", "nme"], "Did you mean 'name'?"),
        (LINES.encode("cp1252"), [], "--encoding cp1252"),
        (LINES.encode("utf-16-le"), [], "--encoding utf-16-le"),
        (LINES, ["--encoding", "klingon"], "no such encoding"),
        (gzip.compress(LINES.encode(), mtime=0)[:-9], [], "cut-off gzip"),
        (b"PK\x03\x04....", [], "Save it as CSV"),
        (f'[\n"{A}",\n7\n]', [], "line 3, entry 2"),
        (f'[\n"{A}"\n"{B}"]', [], "not valid JSON at line 3"),
        (f'["{A}",', [], "not valid JSON"),
        (f'{{"url": "{A}"\n{{"url": "{B}"}}', [], "line 1"),
        (json.dumps({"urls": URLS}), [], "must be the whole file"),
        (json.dumps({"url": A, "meta": "x"}), [], '"meta" is not an object'),
        ("http://user:hunter2@a b/", [], "user:***@"),
        ("# nothing\n", [], "no start URLs"),
        (LINES, ["--raw", "--meta", "a=b"], "--meta can't apply"),
        (LINES, ["--file", "missing.txt"], "missing.txt can't be read"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_bad_input_names_its_cause(preview, content, flags, message):
    result = preview(content, *flags, exit=2)
    assert message in result.stderr
    assert result.stdout == ""


def test_options_settle_what_is_ambiguous(preview):
    text = f"{C}/1,a\n{C}/2,b\n"
    assert preview(text, "--format", "lines").stdout == text
    assert preview(text, name="in.csv").stdout == f"{C}/1\n{C}/2\n"
    assert "--format" in preview(f"{text}{C}/3", name="in.csv", exit=2).stderr
    assert preview(f"Our shops\n\nHomepage\n{C}", name="in.csv").stdout == f"{C}\n"
    assert preview(f"{C} # one, two").stdout == f"{C}\n"
    assert preview(f"from,to\n{B},{C}", "--column", "To").stdout == f"{C}\n"
    assert preview(f"{B},{C}", "--column", "1").stdout == f"{B}\n"
    assert preview(B.encode("cp1252"), "--encoding", "cp1252").stdout == f"{B}\n"


def test_a_space_is_part_of_a_url_whose_end_is_known(preview):
    url = f"{C}/a b.pdf"
    for text in (f'"{url}"', f"url\n{url}", f"{url}\tTitle", f"url,name\n{url},x"):
        assert preview(text).stdout == f"{url}\n"
    assert preview(url, name="in.csv").stdout == f"{url}\n"
    assert preview(url, "--format", "lines").stdout == f"{url}\n"
    assert preview(f"{C} | Our shop").stdout == f"{C}\n"


def test_a_row_with_a_url_is_not_skipped_silently(preview):
    result = preview(f"tag,url\n# Checked\n#news,{B}\nshop,{C}")
    assert result.stdout == f"{C}\n"
    assert "1 row(s) with a URL" in result.stderr and "line 3" in result.stderr


def test_repeats_and_skipped_lines_are_counted_across_inputs(preview):
    result = preview(f"{A}\nbad\n{B}\n{A}\n{C}", "--url", B, "--skip-invalid")
    assert result.stdout.splitlines() == [B, A, C]
    assert "line 2: 'bad'" in result.stderr
    assert "Dropped 2 repeats" in result.stderr
    assert "Would add 1 start URL," in preview(LINES, "--offset", "2").stderr


def test_meta_goes_beside_the_url_and_nothing_replaces_its_query(preview):
    first = objects(preview(TABLE, "--columns-to-meta", "--meta", "job=a=b"))[0]
    assert first == {"url": A, "meta": {"job": "a=b", "name": "One"}}
    rows = [
        {"url": A, "title": "T", "priority": 3, "meta": {"n": 1.5}},
        {"url": A, "method": "post", "page": 2},
    ]
    result = preview(json.dumps(rows), "--meta-column", "title")
    assert objects(result) == [
        {"url": A, "meta": {"n": 1.5, "title": "T"}},
        {"url": A, "method": "POST", "page": "2"},
    ]
    assert "Left out the JSON key(s) priority" in result.stderr


def test_raw_lines_are_untouched(preview):
    text = ' 12345 \n# sku\n{"id": 1}\n'
    assert preview(text + "\n", "--raw").stdout == text


def test_the_fast_paths_agree_with_the_slow_ones():
    hosts = ["a", "a_b.example", "10.0.0.1:59999", "a:65535", "a:65536", "a:", "[::1]", "a;b", ""]
    for host, rest in product(hosts, ["", "/", "?a", "#a", '/"q"', "/\\", "/[", "/a b", "/é"]):
        url = f"http://{host}{rest}"
        assert url_problem(url) == url_problem(f"HTTP://{host}{rest}")
        assert as_json([url, url]).split("\n") == [json.dumps({"url": url})] * 2
