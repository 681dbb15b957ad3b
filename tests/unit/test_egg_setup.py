import pytest

from fleet.egg import setup_build
from fleet.errors import FleetError
from tests.support.egg_projects import BASIC, CODE, build, manifest, write

SETUP = "from setuptools import find_packages, setup\nsetup(name='shop', version='1', {})\n"


def test_setup_py_adds_to_the_collected_files(tmp_path, monkeypatch):
    setup = "open('README.md'); open('.version'); open('src/shop/live.py', 'w').close()\n"
    setup += SETUP.format(
        "package_dir={'': 'src'}, packages=['shop'], package_data={'': ['.env', '*.log']},"
        "entry_points={'scrapy': ['settings = shop.live']}"
    )
    shipped = {"src/shop/__init__.py", "src/shop/data/a.csv", "helper.py"}
    others = {"README.md", ".version", "src/shop/.env", "src/shop/a.log"}
    files = dict.fromkeys(CODE) | dict.fromkeys(shipped | others, "") | {"setup.py": setup}
    before = set(write(tmp_path, files | {"scrapy.cfg": ""}).rglob("*"))
    egg = build(tmp_path, files, exclude=("*.md",))
    assert set(egg.files) == shipped | {"src/shop/live.py"}
    assert manifest(egg)["settings"] == "shop.live"
    assert set(tmp_path.rglob("*")) == before
    monkeypatch.setenv("SCRAPY_SETTINGS_MODULE", "shop.settings")  # It fails if it is imported.
    egg = build(tmp_path, files | {"src/shop/settings.py": BASIC["shop/settings.py"]})
    assert manifest(egg)["settings"] == "shop.settings"


def test_setup_py_without_an_entry_point(tmp_path):
    plain = build(tmp_path)
    egg = build(tmp_path, {"setup.py": SETUP.format("packages=find_packages()")})
    assert egg.data == plain.data


def test_the_real_build_error_is_shown(tmp_path):
    with pytest.raises(FleetError, match="No module named 'absent'") as raised:
        build(tmp_path, {"setup.py": "import absent"})
    assert "CalledProcessError" not in str(raised.value)


def test_a_build_that_hangs_is_ended(tmp_path, monkeypatch):
    monkeypatch.setattr(setup_build, "BUILD_TIMEOUT", 1)
    with pytest.raises(FleetError, match="did not finish in 1 s"):
        build(tmp_path, {"setup.py": "import time; time.sleep(30)"})
