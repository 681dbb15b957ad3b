import pytest

from scripts.docgen import PAGES, ROOT


@pytest.mark.parametrize("path", PAGES)
def test_generated_page_is_up_to_date(path):
    assert (ROOT / path).read_text(encoding="utf-8") == PAGES[path](), "Run scripts/docs."
