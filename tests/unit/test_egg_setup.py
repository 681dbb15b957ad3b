import pytest
from packaging.requirements import Requirement

from fleet.egg import setup_build
from fleet.egg.requirements import read_requirements
from fleet.errors import FleetError, UsageError
from tests.support.egg_projects import BASIC, CODE, build, manifest, write, zipped

SETUP = "from setuptools import find_packages, setup\nsetup(name='shop', version='1', {})\n"


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_DISABLE_PIP_VERSION_CHECK", "1")


def wheel(folder, name, needs=""):
    info = f"{name}-1.dist-info"
    files = {
        f"{name}/__init__.py": "",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n"
        + (f"Requires-Dist: {needs}\n" if needs else ""),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
        f"{info}/RECORD": "",
    }
    folder.mkdir(parents=True, exist_ok=True)
    zipped(folder / f"{name}-1-py3-none-any.whl", files)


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


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ("'^1.2.3'", ["a<2,>=1.2.3"]),
        ("'^0.2.3'", ["a<0.3,>=0.2.3"]),
        ("'^0.0'", ["a<0.1,>=0.0"]),
        ("'~1.2.3'", ["a<1.3,>=1.2.3"]),
        ("'~1'", ["a<2,>=1"]),
        ("'~=1.2'", ["a~=1.2"]),
        ("'1.*'", ["a==1.*"]),
        ("'>= 1.2, != 1.5'", ["a!=1.5,>=1.2"]),
        ("'*'", ["a"]),
        ("{version='1', extras=['b'], markers='os_name==\"nt\"'}", ['a[b]==1; os_name == "nt"']),
        ("{version='1', optional=true}", []),
    ],
)
def test_poetrys_table_is_read(tmp_path, entry, expected):
    table = f"[tool.poetry.dependencies]\npython = '^3.11'\na = {entry}"
    (tmp_path / "pyproject.toml").write_text(table)
    assert [line.text for line in read_requirements(tmp_path).lines] == expected


def test_a_pipfile_is_read(tmp_path):
    text = """
        source = [{ name = "own", url = "https://index.test/simple" }, { name = "other" }]
        dev-packages.pytest = "*"
        [packages]
        any = "*"
        pinned = { version = "1.2", index = "own" }
        more = { version = ">=1, <2", extras = ["fast"], os_name = "== 'nt'" }
        forked = { git = "https://git.test/forked.git", ref = "v1", editable = true }
        itself = { path = ".", editable = true }
        near = { path = "libs/near" }
    """
    write(tmp_path, {"Pipfile": text, "pyproject.toml": "[tool.ruff]"})
    assert [line.place or line.text for line in read_requirements(tmp_path).lines] == [
        "--index-url https://index.test/simple",
        "any",
        "pinned==1.2",
        'more[fast]<2,>=1; os_name == "nt"',
        str(Requirement("forked @ git+https://git.test/forked.git@v1")),
        tmp_path / "libs/near",
    ]
    write(tmp_path, {"Pipfile": text.replace('index = "own"', 'index = "other"')})
    with pytest.raises(UsageError, match="gives pinned in a form that only Pipenv reads"):
        read_requirements(tmp_path)
