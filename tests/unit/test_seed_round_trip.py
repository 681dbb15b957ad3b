"""Whatever form start URLs are saved in, the same ones are read back."""

import csv
import gzip
import io
import json
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import Mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleet.seeds import SeedInput, read_seeds

seeded = settings(max_examples=20, derandomize=True, database=None, deadline=None)

urls = st.builds(
    "{}://{}/{}".format,
    st.sampled_from(["http", "https"]),
    st.sampled_from(["a.example", "b.example:8080", "[::1]", "例え.example"]),
    st.text("az09/?=&%#,;|'\"+é中😀", max_size=10),
)
# A table's cells are trimmed, and a first cell that starts with # is a comment.
cells = st.text("az09 ,;|\t\n\"'é中😀", max_size=8).map(str.strip)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**53), 2**53) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2),
    max_leaves=3,
)
json_metas = st.dictionaries(st.text(max_size=4), json_values, max_size=2)


def seeds_with(metas):
    return st.dictionaries(urls, metas, min_size=1, max_size=5)


@st.composite
def savers(draw):
    """A way to turn text into a file's bytes."""
    encoding = draw(st.sampled_from(["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]))
    mark = "\ufeff" * (encoding != "utf-8" or draw(st.booleans()))
    line_end = draw(st.sampled_from(["\n", "\r\n", "\r"]))
    last = draw(st.sampled_from(["", "\n", "\n\n"]))
    pack = draw(st.sampled_from([bytes, gzip.compress]))
    return lambda text: pack(f"{mark}{text}{last}".replace("\n", line_end).encode(encoding))


def read(data, **options):
    """Each seed's URL and meta, in order."""
    with TemporaryDirectory() as folder:
        file = Path(folder, "seeds.txt")
        file.write_bytes(data)
        with read_seeds(SeedInput(files=(str(file),), **options), Mock()) as spool:
            lines = [line for batch in spool for line in batch]
    seeds = [json.loads(line) if line[0] == "{" else {"url": line} for line in lines]
    return [(seed["url"], seed.get("meta", {})) for seed in seeds]


@seeded
@given(seeds_with(st.just({})), savers())
def test_lines(seeds, save):
    data = save("\n".join(seeds))
    assert read(data, format="lines") == list(seeds.items())
    if not set(",;|") & set("".join(seeds)):  # With these, a list may look like a table.
        assert read(data) == list(seeds.items())


@pytest.mark.parametrize("delimiter", ",;\t")
@seeded
@given(
    seeds_with(st.fixed_dictionaries({"shop": cells, "note": cells})),
    st.permutations(["url", "shop", "note"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    savers(),
)
def test_tables(delimiter, seeds, columns, quoting, save):
    text = io.StringIO()
    table = csv.DictWriter(text, columns, delimiter=delimiter, quoting=quoting, lineterminator="\n")
    table.writeheader()
    table.writerows({"url": url, **meta} for url, meta in seeds.items())
    data = save(text.getvalue().removesuffix("\n"))
    assert read(data, columns_to_meta=True) == list(seeds.items())


@pytest.mark.parametrize("form", ["lines", "array", "indented array"])
@seeded
@given(seeds_with(json_metas), st.booleans(), savers())
def test_json(form, seeds, ensure_ascii, save):
    entries = [{"url": url, "meta": meta} if meta else url for url, meta in seeds.items()]
    if form == "lines":
        text = "\n".join(json.dumps(entry, ensure_ascii=ensure_ascii) for entry in entries)
    else:
        text = json.dumps(entries, ensure_ascii=ensure_ascii, indent=None if form == "array" else 2)
    # Lines of JSON strings alone look like CSV, which escapes a quote in another way.
    needs_format = form == "lines" and '"' in "".join(seeds) and not any(seeds.values())
    assert read(save(text), format="jsonl" if needs_format else None) == list(seeds.items())
