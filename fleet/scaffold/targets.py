"""The project's name and hosts, from the deploy targets in scrapy.cfg."""

import re
from collections import Counter
from configparser import BasicInterpolation, ConfigParser, InterpolationError
from dataclasses import replace
from urllib.parse import unquote

from fleet.scaffold.draft import Draft, DraftHost
from fleet.scaffold.variables import Url, has_variables, password_variable

Target = dict[str, str]

PLACEHOLDER = DraftHost("local", "http://127.0.0.1:6800")


def read_targets(config: ConfigParser) -> dict[str, Target]:
    """As scrapyd-deploy reads them: [deploy] is the target 'default', and the others inherit it."""
    own = {}
    for section in config.sections():
        kind, _, name = (part.strip() for part in section.partition(":"))
        if kind.lower() == "deploy":
            own[name] = {key: _value(config, section, key) for key in config[section]}
    base = own.get("", {})
    return {name or "default": base | target for name, target in own.items()}


def project_name(targets: dict[str, Target]) -> str | None:
    named = [target for target in targets.values() if target.get("project")]
    deployable = [target for target in named if target.get("url")]
    names = Counter(target["project"] for target in deployable or named)
    return names.most_common(1)[0][0] if names else None


def add_hosts(draft: Draft, targets: dict[str, Target]) -> None:
    project = project_name(targets)
    by_url: dict[str, DraftHost] = {}
    for name, target in targets.items():
        if not target.get("url"):
            if name != "default":
                draft.note("hosts", f"Target {name} has no url, so it is left out.")
        elif (target.get("project") or project) != project:
            draft.note(
                "hosts",
                f"Target {name} is left out, as it deploys another project, {target['project']}. "
                "That needs an inventory of its own.",
            )
        elif host := _host(draft, name, target):
            twin = by_url.get(host.url)
            if twin and twin.name != "default":
                draft.note("hosts", f"Target {name} is left out, as it has {twin.name}'s URL.")
            else:
                by_url[host.url] = host
    draft.hosts = _without_passwords(draft, list(by_url.values())) or [PLACEHOLDER]
    if not by_url:
        draft.note("hosts", "scrapy.cfg gives no host, so hosts.local is a placeholder. Edit it.")
    if len(by_url) > 1:
        draft.note("hosts", "All these hosts share each crawl. Remove any that is only for tests.")
    if any(target.get("version") for target in targets.values()):
        draft.note("project", "scrapy.cfg's version is not used: fleet names each release itself.")


def _value(config: ConfigParser, section: str, key: str) -> str:
    text = config[section][key]
    try:
        text = BasicInterpolation().before_get(config, section, key, text, config[section])
    except InterpolationError:
        text = config[section][key]  # A lone %, as in a password.
    if key != "password":
        text = re.split(r"\s+[#;]|\n", text.strip())[0].strip().strip("\"'")
    return re.sub(r"\$([A-Za-z_]\w*)", r"${\1}", text, flags=re.ASCII)


def _host(draft: Draft, name: str, target: Target) -> DraftHost | None:
    url = Url.split(target["url"])
    scheme_in_variable = not url.scheme and re.fullmatch(r"\$\{\w+\}(:.*)?", url.address)
    url = replace(url, scheme=url.scheme or "http")
    if not url.is_usable(("http", "https")):
        draft.note("hosts", f"Target {name} is left out, as its url is not an http:// address.")
        return None
    path = url.path.partition("#")[0].removesuffix("addversion.json").replace(" ", "%20")
    if path and not path.endswith("/"):
        draft.note(
            "hosts",
            f"scrapyd-deploy drops the last part of {name}'s path, as no / follows it, and fleet "
            f"keeps it. Check that Scrapyd is under {path}.",
        )
    address = url.address if has_variables(url.address) else url.address.lower()
    if url.scheme == "http" and not path.strip("/") and not re.search(r":\d+$|\$\{", address):
        draft.note("hosts", f"{name}'s URL has no port, which means 80. Scrapyd's own is 6800.")
    username = target.get("username") or unquote(url.username or "")
    password = target.get("password") if target.get("username") else url.password
    if target.get("password") and not username:
        draft.note("hosts", f"{name}'s password is left out, as it has no username.")
    scheme = "" if scheme_in_variable else f"{url.scheme}://"
    return DraftHost(
        name, f"{scheme}{address}{path.rstrip('/')}", username or None, username and password
    )


def _without_passwords(draft: Draft, hosts: list[DraftHost]) -> list[DraftHost]:
    """Hosts that share a password share its variable."""
    users: dict[str, list[str]] = {}
    for host in hosts:
        if host.password and not password_variable(host.password):
            users.setdefault(host.password, []).append(host.name)
    variables = {}
    for number, (password, names) in enumerate(users.items(), start=1):
        suffix = names[0].upper() if re.fullmatch(r"[a-z][a-z0-9_]*", names[0]) else number
        name = "SCRAPYD_PASSWORD" if len(users) == 1 else f"SCRAPYD_PASSWORD_{suffix}"
        variables[password] = draft.variable(name, f"Scrapyd's password on {', '.join(names)}")
    return [
        replace(host, password=variables.get(host.password) or password_variable(host.password))
        if host.password
        else host
        for host in hosts
    ]
