"""Environment variables, and the `.env` files that hold more of them."""

import io
import os
import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from fleet.errors import UsageError
from fleet.inventory.text_file import read_text

ENV_FILE = ".env"
NAME = re.compile(r"[\w.-]+")
_UNDECODED = "\N{REPLACEMENT CHARACTER}"
_UNUSABLE = re.compile(f"[\0{_UNDECODED}]")


class EnvFile:
    """A file as python-dotenv reads it, except that a line it would skip is an error."""

    def __init__(self, file: Path) -> None:
        from dotenv.parser import parse_stream  # Most commands read no such file.

        text = read_text(file, "the variables file", "Check its permissions.", errors="replace")
        self._file = file
        self._pairs: list[tuple[str, str]] = []
        self._bad_lines: dict[int, str] = {}
        for key, value, original, failed in parse_stream(io.StringIO(text, newline=None)):
            statement = original.string.lstrip()
            if key and value is not None and NAME.fullmatch(key) and not _UNUSABLE.search(value):
                self._pairs.append((key, value))
            elif failed or (key and not (value is None and NAME.fullmatch(key))):
                blank_lines = original.string.removesuffix(statement).count("\n")
                self._bad_lines[original.line + blank_lines] = statement

    @property
    def names(self) -> set[str]:
        return {name for name, _ in self._pairs}

    def all(self) -> dict[str, str]:
        if self._bad_lines:
            raise self._error(min(self._bad_lines))
        return self._resolved(environment_wins=False)

    def get(self, name: str) -> str | None:
        """Only a bad line that names this variable matters: the file may be another tool's."""
        for number, line in self._bad_lines.items():
            if re.match(rf"[^=]*(?<!\w){re.escape(name)}(?!\w)", line):
                raise self._error(number)
        return self._resolved(environment_wins=True).get(name)

    def _resolved(self, *, environment_wins: bool) -> dict[str, str]:
        from dotenv.main import resolve_variables

        values = resolve_variables(self._pairs, override=not environment_wins)
        return {name: value or "" for name, value in values.items()}

    def _error(self, number: int) -> UsageError:
        where = f"Line {number} of {self._file}"
        if _UNDECODED in self._bad_lines[number]:
            return UsageError(f"{where} is not UTF-8 text.", "Save the file as UTF-8.")
        return UsageError(
            f"{where} is not of the form NAME=value.",
            "Correct it, and check its quotes. A comment begins with #.",
        )


class Variables:
    """The real environment, and then the `.env` of each folder. Those are read only if need be."""

    def __init__(self, folders: Iterable[Path] = ()) -> None:
        self.asked_for: set[str] = set()
        self._paths = [folder / ENV_FILE for folder in dict.fromkeys(folders)]

    def get(self, name: str) -> str | None:
        self.asked_for.add(name)
        if name in os.environ:
            return os.environ[name]
        return next((value for file in self._files if (value := file.get(name)) is not None), None)

    @cached_property
    def _files(self) -> list[EnvFile]:
        # A folder of this name is usually a virtual environment.
        return [EnvFile(path) for path in self._paths if path.exists() and not path.is_dir()]
