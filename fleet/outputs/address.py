"""A database's URL, whose password must never be shown."""

import re
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, quote, unquote

from fleet.errors import FleetError, UsageError
from fleet.outputs.extras import missing
from fleet.redaction import is_secret, redact

# Up to the last @, as people leave @, / and # in passwords unescaped. The lookahead spares
# host:5432/db?user=a@b.
_CREDENTIALS = re.compile(r"([^:/]*):(?!\d+/[^@]*\?[^@]*=)(.*)@(.*)", re.DOTALL)
_SQLALCHEMY = "sqlalchemy>=2.0.8"
_PACKAGES = {
    "sqlite": [_SQLALCHEMY],
    "postgresql": [_SQLALCHEMY, "psycopg[binary]>=3.1.19"],
    "mysql": [_SQLALCHEMY, "pymysql>=1.1"],
    "mongodb": ["pymongo>=4.6"],
}
_ALIASES = {"postgres": "postgresql", "mariadb": "mysql"}
_SAID_CHARACTERS = 300


@dataclass(frozen=True)
class Address:
    """`name` is the URL without its credentials and options."""

    kind: str
    driver: str
    name: str
    rest: str = field(repr=False)
    passwords: list[str] = field(repr=False)
    file: str | None = None

    @classmethod
    def of_sqlite(cls, file: str) -> "Address":
        """A path is not a URL: ? and % mean nothing in it."""
        return cls("sqlite", "", file, "", [], file)

    @classmethod
    def parse(cls, url: str) -> "Address":
        scheme, _, rest = url.partition("://")
        kind, _, driver = scheme.lower().partition("+")
        kind = _ALIASES.get(kind, kind)
        if kind not in _PACKAGES:
            raise UsageError(
                "-o is not the URL of a database that fleet knows.",
                f"Start it with one of: {', '.join(f'{k}://' for k in (*_PACKAGES, 's3'))}.",
            )
        place, passwords = rest, []
        if kind != "sqlite" and (match := _CREDENTIALS.fullmatch(rest)):
            user, password, place = match.groups()
            passwords = [password, unquote(password)]
            rest = f"{_escaped(user)}:{_escaped(password)}@{place}"
        place, _, query = place.partition("?")
        passwords += [value for name, value in parse_qsl(query) if is_secret(name, value)]
        return cls(kind, driver, f"{kind}://{place}", rest, passwords)

    def said(self, error: object) -> str:
        return " ".join(redact(str(error), self.passwords).split())[:_SAID_CHARACTERS].rstrip(".")

    def failure(self, error: BaseException) -> FleetError:
        return FleetError(
            f"Cannot write to {self.name}: {self.said(error)}.",
            "No item was lost. Check the database and the URL, then run the command again.",
        )

    def malformed(self) -> UsageError:
        return UsageError(
            f"-o is not a valid {self.kind} URL.",
            "Write it as sqlite:///items.db."
            if self.kind == "sqlite"
            else f"Write it as {self.kind}://user:${{PASSWORD}}@host:port/database.",
        )

    def missing(self, error: ImportError) -> UsageError:
        packages = _PACKAGES[self.kind]
        if self.driver and self.kind != "mongodb":
            packages = [_SQLALCHEMY, "mysqlclient" if self.driver == "mysqldb" else self.driver]
        return missing(self.kind, packages, error)


def _escaped(part: str) -> str:
    return quote(unquote(part), safe="")
