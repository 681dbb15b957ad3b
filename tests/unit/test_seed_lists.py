"""Bare domains, sitemaps and workbooks."""

import gzip
import io
import subprocess
import sys
import zipfile
from datetime import datetime

import openpyxl
import pytest

from fleet.seeds.model import SeedInput
from fleet.seeds.sitemap import read_sitemap
from tests.unit.test_seed_input import objects, preview  # noqa: F401

# ruff: noqa: F811

A, B, C = DOMAINS = ["example.com", "bücher.example", "www.example.co.uk"]
URLS = [f"https://{domain}" for domain in DOMAINS]
HEAD = '<?xml version="1.0" encoding="UTF-8"?>\n'
NAMESPACES = 'xmlns="http://www.sitemaps.org/schemas/sitemap/0.9" xmlns:image="urn:image"'
IMAGE = "<image:image><image:loc>https://example.com/1.png</image:loc></image:image>"
ENTRIES = "".join(
    f"<url>\n<loc>\n{url}\n</loc><lastmod>2024-01-02</lastmod>{IMAGE}</url>\n" for url in URLS
)
SITEMAP = f"{HEAD}<urlset {NAMESPACES}>\n{ENTRIES}</urlset>"
PARTS = "".join(f"<sitemap><loc>\n{URLS[0]}/{n}.xml\n</loc></sitemap>" for n in range(25))


def workbook(*sheets, hidden=None):
    book, data = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for number, rows in enumerate(sheets):
        sheet = book.create_sheet(f"S{number}")
        sheet.sheet_state = "hidden" if number == hidden else "visible"
        for row in rows:
            sheet.append(row)
    book.save(data)
    return data.getvalue()


def zipped(text):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr("list.csv", text)
    return data.getvalue()


RANKED = {
    "lines": f"{A}\n# off\n{B} # books\nhttps://{C}",
    "one column": f"Domain\n{A}\n{B}\n{C}",
    "ranked": f"1,{A}\r\n2,{B}\r\n3,{C}\r\n",
    "rank last": f"{A};1\n{B};2\n{C};3",
    "scores": f'"Rank","Name","Score"\n"1","{A}","10.00"\n"2","{B}","9.50"\n"3","{C}","9.1"',
    "two of them": "Rank,Domain,TLD,IDN\n" + "".join(f"1,{d},com,{d}\n" for d in DOMAINS),
    "json": "\n".join(f'{{"domain": "{domain}"}}' for domain in DOMAINS),
    "workbook": workbook(enumerate(DOMAINS)),
}


@pytest.mark.parametrize("form", RANKED)
def test_bare_domains_need_a_scheme_and_the_error_says_so(preview, form):
    assert preview(RANKED[form], "--scheme", "https").stdout.splitlines() == URLS
    assert "--scheme https" in preview(RANKED[form], exit=2).stderr


def test_only_an_address_gets_the_scheme(preview):
    good = ["10.0.0.1:81/a?b", "localhost:81", "उदाहरण.भारत", "a.xn--p1ai."]
    bad = ["3.14", "word", "ann@example.com", "mailto:ann@example.com", "n.a", "a..com", "/a.html"]
    result = preview("\n".join(good + bad), "--scheme", "http", "--skip-invalid")
    assert result.stdout.splitlines() == [f"http://{address}" for address in good]
    assert "--scheme" not in result.stderr


ROWS = [["Our shops"], [], ["name", "homepage"], *(["x", url, None, "a note"] for url in URLS)]
FORMS = {
    "sitemap": SITEMAP,
    "gzipped sitemap": gzip.compress(SITEMAP.encode(), mtime=0),
    "one line, after blank ones": "\ufeff\r\n\r\n" + SITEMAP.replace("\n", ""),
    "comment first": f"<!-- cached -->\n{SITEMAP}",
    "bare &": SITEMAP.replace("1.png", "1.png?w=1&h=2&nbsp;"),
    "bytes that are no text": SITEMAP.encode().replace(b"1.png", b"\x0b\xe9.png"),
    "text below": f"{SITEMAP}\n<b>Notice</b>: cached in 0.1 s",
    "text after the gzip stream": gzip.compress(SITEMAP.encode(), mtime=0) + b"\n<!-- cached -->",
    "prefixed": "<s:urlset xmlns:s='s'>"
    + "".join(f"<s:url><s:loc><![CDATA[{url}]]></s:loc></s:url>" for url in URLS)
    + "</s:urlset>",
    "workbook": workbook(ROWS),
    "other sheets": workbook([["Read me"]], [["https://old.example"]], ROWS, hidden=1),
}


@pytest.mark.parametrize("name", ["in.txt", None])
@pytest.mark.parametrize("form", FORMS)
def test_sitemaps_and_workbooks_give_their_urls(preview, form, name):
    assert preview(FORMS[form], name=name).stdout.splitlines() == URLS


def test_an_ampersand_is_kept_however_it_is_written_and_wherever_a_piece_ends():
    forms = ["{}&copy=1", "{}&amp;copy=1", "{}&#x26;copy=1", "<![CDATA[{}&copy=1]]>"]
    urls = [f"{URLS[0]}/?n={n}" for n in range(40_000)]
    entries = (f"<url><loc>{forms[n % 4].format(url)}</loc></url>" for n, url in enumerate(urls))
    text = io.StringIO(f"<urlset>{''.join(entries)}</urlset>")
    assert [seed.value for seed in read_sitemap(text, SeedInput())] == [f"{u}&copy=1" for u in urls]


def test_their_other_fields_can_go_in_meta(preview):
    rows = [["url", "lastmod", "n"], [URLS[0], datetime(2024, 1, 2), 7]]
    for content, meta in [(SITEMAP, {}), (workbook(rows), {"n": "7"})]:
        seed = objects(preview(content, "--columns-to-meta"))[0]
        assert seed == {"url": URLS[0], "meta": {"lastmod": "2024-01-02"} | meta}


REFUSED = {
    "https://example.com/19.xml\n  and 5 more": f"{HEAD}<sitemapindex>{PARTS}</sitemapindex>",
    "not valid XML at line 15": "\n" + SITEMAP[:-30].rpartition("</loc>")[0].rstrip()[:-4] + "\n",
    "not valid XML at line 1": f"This XML file has no style.\n{SITEMAP}",
    "junk after document": SITEMAP * 2,
    "damaged or cut-off gzip": gzip.compress(URLS[0].encode(), mtime=0) + f"\n{URLS[1]}".encode(),
    "entities": f'<!DOCTYPE urlset [<!ENTITY a "{URLS[0]}">]><urlset><url><loc>&a;</loc></url>',
    "begins with <html>": f"<!DOCTYPE html>\n<html>\n{URLS[0]}\n</html>",
    "nested more than 100": "<urlset>" * 200,
    "several sheets: 'S0', 'S1'": workbook(ROWS, ROWS),
    "damaged": workbook(ROWS)[:-200],
    "unpack it": zipped(URLS[0]),
}


@pytest.mark.parametrize("message", REFUSED)
def test_skip_invalid_takes_nothing_from_a_file_that_is_not_understood(preview, message):
    result = preview(REFUSED[message], "--skip-invalid", exit=2)
    assert (message in result.stderr, result.stdout) == (True, ""), result.stderr


def test_a_bad_entry_is_named_by_its_place(preview):
    sitemap = SITEMAP.replace("</urlset>", "<url/></urlset>")
    assert "line 15, entry 4: it is not a <url> with one <loc>" in preview(sitemap, exit=2).stderr
    garbled = SITEMAP.encode("latin-1")
    assert "entry 2: it has a control character, or" in preview(garbled, exit=2).stderr
    assert "row 7: 'nowhere'" in preview(workbook([*ROWS, ["x", "nowhere"]]), exit=2).stderr


def test_their_libraries_are_imported_only_when_needed():
    code = "import sys, fleet.api; sys.exit(bool({'openpyxl', 'defusedxml'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
