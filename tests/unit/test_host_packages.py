"""When a job must restart Python to get its release's packages."""

import sys

import pytest

from fleet.worker import packages

SAME = {"early.py": "1"}


def install(site, files, name="early-1"):
    record = site / f"{name}.dist-info/RECORD"
    record.parent.mkdir(parents=True)
    record.write_text("".join(f"{path},sha256={t},{len(t)}\n" for path, t in files.items()))
    for path, text in files.items():
        (site / path).write_text(text)


@pytest.mark.parametrize(
    ("brought", "on_host", "patch", "goes_on"),
    [
        (SAME, SAME, None, True),
        ({"late.py": "2"}, {"late.py": "1"}, None, True),
        ({"early.py": "2"}, SAME, None, False),
        (SAME, SAME, "patched by hand", False),
        ({"optional.py": "1"}, None, None, False),
        ({"hook.pth": "1"}, None, None, False),
    ],
)
def test_what_scrapyd_has_imported_stands_only_if_it_is_the_same(
    tmp_path, monkeypatch, brought, on_host, patch, goes_on
):
    folder, host = tmp_path / "set", tmp_path / "host"
    install(folder / "lib/python3/site-packages", brought)
    (folder / "first-imports").write_text("optional")
    if on_host:
        install(host, on_host)
    if patch:
        (host / "early.py").write_text(patch)
    monkeypatch.syspath_prepend(host)
    monkeypatch.setitem(sys.modules, "early", type(sys)("early"))
    assert packages._has_imported_the_same(folder) is goes_on
