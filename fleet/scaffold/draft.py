"""The values for a new inventory, in which a `${VAR}` stands for each password."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from fleet.inventory.table import split_url
from fleet.inventory.variables import VARIABLE
from fleet.redaction import is_secret


@dataclass(frozen=True)
class DraftHost:
    name: str
    url: str
    username: str | None = None
    password: str | None = None


@dataclass
class Draft:
    """`notes` say, by section, what to check. `meanings` say what to put in each new variable."""

    name: str = ""
    path: str = "."
    settings_module: str | None = None
    include_dependencies: bool = False
    redis_url: str = "redis://127.0.0.1:6379/0"
    redis_password: str = ""
    hosts: list[DraftHost] = field(default_factory=list)
    notes: dict[str, list[str]] = field(
        default_factory=lambda: {"project": [], "redis": [], "defaults": [], "hosts": []}
    )
    meanings: dict[str, str] = field(default_factory=dict)

    def note(self, section: str, text: str) -> None:
        self.notes[section].append(text)

    def variable(self, name: str, meaning: str) -> str:
        self.meanings.setdefault(name, meaning)
        return f"${{{name}}}"

    @property
    def variables(self) -> dict[str, str]:
        """The environment variables that must be set, each with what to put in it."""
        of_hosts = [v for host in self.hosts for v in (host.url, host.username, host.password) if v]
        names = required_variables([self.name, self.redis_url, self.redis_password, *of_hosts])
        return {name: self.meanings.get(name, "what the project expects in it") for name in names}


def literal(text: str) -> str:
    return text.replace("${", "$${")


def variable(name: str, default: str | None) -> str:
    """A default is left out if it may hold a password, or if the syntax has no room for it."""
    if default is None or is_secret(name, default) or re.search(r"[@}]|password=", default):
        return f"${{{name}}}"
    return f"${{{name}:-{default}}}"


def has_variables(text: str) -> bool:
    return VARIABLE.search(text) is not None


def is_variable(text: str) -> bool:
    return VARIABLE.fullmatch(text) is not None


def required_variables(texts: Iterable[str]) -> list[str]:
    found = (match for text in texts for match in VARIABLE.finditer(text))
    return list(dict.fromkeys(match[1] for match in found if match[2] is None))


def password_variable(password: str) -> str | None:
    """The variable that this password already comes from, without any default it had."""
    match = VARIABLE.fullmatch(password)
    # A password such as "$ecret" only looks like a variable.
    if match and (match[1].isupper() or match[1] in os.environ):
        return password if match[2] == "" else f"${{{match[1]}}}"
    return None


@dataclass(frozen=True)
class Url:
    """A URL in which any part can be a variable, which `urlsplit` can't parse."""

    scheme: str
    username: str | None
    password: str | None
    address: str
    path: str
    query: str

    @classmethod
    def split(cls, text: str) -> "Url":
        variables: list[str] = []

        def set_aside(match: re.Match[str]) -> str:
            variables.append(match[0])
            return f"\0{len(variables) - 1}\0"

        def restore(part: str) -> str:
            return re.sub("\0(\\d+)\0", lambda match: variables[int(match[1])], part)

        bare = VARIABLE.sub(set_aside, text.replace("\0", ""))
        scheme, rest = bare.split("://", 1) if re.match("[\\w\0]+://", bare) else ("", bare)
        # An @ after "?password=" is a part of that password.
        rest, *secret_query = re.split(r"(?=[?&]password=)", rest, maxsplit=1)
        userinfo, _, rest = rest.rpartition("@")
        username, colon, password = userinfo.partition(":")
        rest, _, query = "".join([rest, *secret_query]).partition("?")
        address, slash, path = rest.partition("/")
        return cls(
            scheme=restore(scheme) if "\0" in scheme else scheme.lower(),
            username=restore(username) or None,
            password=restore(password) if colon else None,
            address=restore(address),
            path=restore(slash + path),
            query=restore(query),
        )

    def is_usable(self, schemes: tuple[str, ...]) -> bool:
        """Whether the inventory will take it, if its variables hold what they should."""
        if not (self.scheme in schemes or has_variables(self.scheme)):
            return False
        return has_variables(self.address) or bool(split_url(f"//{self.address}", [""]))
