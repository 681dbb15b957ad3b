"""The values for a new inventory. Its strings may hold `${VAR}`, as an inventory's do."""

from dataclasses import dataclass, field

from fleet.scaffold.variables import required_variables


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
