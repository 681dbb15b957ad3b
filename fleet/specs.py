"""What a host is given: secrets inside its upload, and everything else in each job's spec."""

import json
from collections.abc import Mapping
from typing import Any

from fleet.egg import worker_digest
from fleet.errors import UsageError
from fleet.inventory import Host, Inventory, Spider
from fleet.inventory.settings import RESERVED_SETTINGS, is_masked, masked_parts, stays_out_of_redis
from fleet.inventory.spiders import bloom_shape
from fleet.inventory.table import present
from fleet.inventory.variables import variables_in
from fleet.names import fingerprint, is_trial, release_of
from fleet.redaction import is_secret
from fleet.redis_access import for_workers
from fleet.store.crawl import cookies
from fleet.store.crawl.coverage import EXPECTED_FIELDS, UNIQUE
from fleet.store.crawl.failures import SITE_BUDGET
from fleet.store.crawl.frontier import Dupefilter
from fleet.store.crawl.kept import KEEP_PAGES
from fleet.store.crawl.politeness import (
    BAN_SETTING,
    EVERY_SITE,
    GIVE_UP_SECONDS,
    GIVE_UP_SETTING,
    LIMITS_SETTING,
)
from fleet.store.project.jobs import JobSpec
from fleet.store.project.replay import TRIPWIRE
from fleet.store.project.spiders import KEEP_ITEMS, PROXY_SETTING, SHARE, DesiredState, with_dates
from fleet.store.project.trust import INCREMENTAL

Layers = dict[str, Mapping[str, Any]]


def deployment_for(inventory: Inventory, host: Host, release: str) -> dict[str, Any]:
    """What is added to a release's egg as it is uploaded to this host."""
    inventory.require("workers")
    tables = inventory.spider_tables
    layers: Layers = {"defaults": inventory.default_settings, "host": host.settings}
    for name, table in tables.alone.items():
        layers |= {f"spiders.{name}.settings": table.settings, f"spiders.{name}.args": table.args}
    with_own_env = [name for name in inventory.spiders if tables.alone[name].env]
    envs = {"": {**inventory.default_env, **host.env}}
    envs |= {name: _env_for(inventory, name, host) for name in with_own_env}
    # Only the worker can match these, as the release's spiders are not known before its upload.
    by_glob = {g: {**tables.alone[g].env, **host.env} for g in tables.globs if tables.alone[g].env}
    variables = (pair for env in (*envs.values(), *by_glob.values()) for pair in env.items())
    masked = {value for name, value in variables if is_masked(name, value)}
    masked.update(filter(None, [inventory.storage.secret_key]))
    secrets, readable = {}, []
    for layer, values in layers.items():
        for name, value in values.items():
            if stays_out_of_redis(name, value):
                secrets[f"{layer}.{name}"] = value
                parts = masked_parts(name, value)
                # A worker masks each secret that is a string, unless it is listed as readable.
                masked.update(part for part in parts if part != value)
                if isinstance(value, str) and value not in parts:
                    readable.append(f"{layer}.{name}")
    working_dir = inventory.project.working_dir  # Without one, the worker has the default.
    # A key that is not in use must not change the hash, by which uploads are known without Redis.
    optional = present(
        env={name: env for name, env in envs.items() if env} or None,
        env_by_glob=list(by_glob.items()) or None,
        masked=sorted(masked) or None,
        readable=sorted(readable) or None,
        runs_in_project=working_dir and working_dir == "project",
        storage=present(**vars(inventory.storage)) or None,
        is_trial=is_trial(release) or None,
    )
    return {
        **optional,
        "project": inventory.project.name,
        "release": release,
        **for_workers(inventory.redis),
        "secrets": secrets,
    }


def version_for(inventory: Inventory, host: Host, release: str) -> str:
    """The upload's name. New secrets or worker code get a new one, as overwriting an egg breaks
    its jobs."""
    return version_prefix(inventory, host, release) + worker_digest()


def version_prefix(inventory: Inventory, host: Host, release: str) -> str:
    """How the name of an upload with today's secrets begins, whatever worker code it has."""
    return f"{release}-{fingerprint(deployment_for(inventory, host, release))[:6]}"


def holds_release(inventory: Inventory, host: Host, release: str, versions: list[str]) -> bool:
    """With today's secrets, where that can be told."""
    uploads = [version for version in versions if release_of(version) == release]
    if not (uploads and inventory.knows_secrets):
        return bool(uploads)
    prefix = version_prefix(inventory, host, release)
    if any(version.startswith(prefix) for version in uploads):
        return True
    # Another fleet may hash the same secrets another way.
    return not any(version.endswith(worker_digest()) for version in uploads)


def spec_for(
    inventory: Inventory, host: Host, spider: str, release: str, desired: DesiredState
) -> JobSpec:
    flags = dict(pair for pair in desired.settings.items() if pair != TRIPWIRE)
    settings, secret_settings = _merge(_setting_layers(inventory, spider, host), flags)
    settings |= _worker_settings(inventory.spider(spider))
    args, secret_args = _arguments(inventory, spider, desired)
    return JobSpec(
        spider=spider,
        host=host.name,
        version=version_for(inventory, host, release),
        inputs=inputs_of(inventory, spider, release, desired),
        args=args,
        settings=settings,
        secret_args=secret_args,
        secret_settings=secret_settings,
        dates=desired.dates if secret_args else {},
        dupefilter=wanted_dupefilter(inventory.spider(spider)).record,
        masked=[name for name, value in (args | settings).items() if is_secret(name, value)],
    )


def wanted_dupefilter(spider: Spider) -> Dupefilter:
    if spider.dupefilter == "bloom":
        capacity, error_rate = spider.dupefilter_capacity, spider.dupefilter_error_rate
        return Dupefilter("bloom", capacity, error_rate, *bloom_shape(capacity, error_rate))
    if spider.recrawl_after:
        return Dupefilter("expiring", recrawl_after=spider.recrawl_after)
    return Dupefilter()


def configured_limits(spider: Spider) -> dict[str, float]:
    general = {} if spider.rate_limit is None else {EVERY_SITE: spider.rate_limit}
    return general | dict(spider.rate_limits)


def has_current_limits(
    inventory: Inventory, host: Host | None, spider: str, spec: JobSpec | None
) -> bool:
    """Whether a job was started with the limits and the proxy that the inventory has now."""
    plain, secret = _merge(_setting_layers(inventory, spider, host), {})
    config = inventory.spider(spider)
    wanted = plain | secret | _worker_settings(config)
    given = spec.settings | spec.secret_settings if spec else {}
    has_rates = json.loads(given.get(LIMITS_SETTING, "{}")) == configured_limits(config)
    others = (GIVE_UP_SETTING, BAN_SETTING, SITE_BUDGET, UNIQUE, PROXY_SETTING)
    return has_rates and all(given.get(name, "") == wanted.get(name, "") for name in others)


def inputs_of(inventory: Inventory, spider: str, release: str, desired: DesiredState) -> str:
    """A hash of the code, settings and arguments, any of which can change the spider's info."""
    of_settings = _setting_layers(inventory, spider, None)
    settings, _ = _merge(of_settings, desired.settings)
    args, _ = _arguments(inventory, spider, desired)
    from_variables = list(variables_in([*of_settings.values(), inventory.spider(spider).args]))
    # Too little of a hash to check guesses of a password against.
    secrets = filter(None, (_env_for(inventory, spider, None), from_variables))
    code = [release, worker_digest()]
    return fingerprint([code, settings, args, *(fingerprint(s)[:6] for s in secrets)])[:16]


def _env_for(inventory: Inventory, spider: str, host: Host | None) -> dict[str, str]:
    return {**inventory.default_env, **inventory.spider(spider).env, **(host.env if host else {})}


def _worker_settings(spider: Spider) -> dict[str, Any]:
    """Those by which the spider's keys reach its workers. A key at its default has none."""
    limits, filled = configured_limits(spider), spider.expect.filled
    settings = {
        LIMITS_SETTING: limits and json.dumps(limits),
        SITE_BUDGET: spider.max_pages_per_site,
        SHARE: spider.share,
        INCREMENTAL: spider.incremental,
        cookies.SETTING: spider.cookies == cookies.PER_WORKER and spider.cookies,
        BAN_SETTING: spider.ban and json.dumps(vars(spider.ban)),
        GIVE_UP_SETTING: spider.give_up_after != GIVE_UP_SECONDS and str(spider.give_up_after),
        UNIQUE: spider.unique and json.dumps(sorted(spider.unique)),
        EXPECTED_FIELDS: filled and json.dumps(sorted(filled)),
    }
    return {name: value for name, value in settings.items() if value}


def _setting_layers(inventory: Inventory, spider: str, host: Host | None) -> Layers:
    tables = inventory.spider_tables
    return {
        "defaults": inventory.default_settings,
        **{f"spiders.{name}.settings": tables.alone[name].settings for name in tables.of(spider)},
        "keep_items": {KEEP_ITEMS: True} if inventory.spider(spider).keep_items else {},
        "keep_pages": {KEEP_PAGES: n} if (n := inventory.spider(spider).runs_with_pages) else {},
        "host": host.settings if host else {},
    }


def _argument_layers(inventory: Inventory, spider: str) -> Layers:
    tables = inventory.spider_tables
    return {f"spiders.{name}.args": tables.alone[name].args for name in tables.of(spider)}


def _arguments(
    inventory: Inventory, spider: str, desired: DesiredState
) -> tuple[dict[str, str], dict[str, str]]:
    plain, secret = _merge(_argument_layers(inventory, spider), desired.args)
    return {name: with_dates(v, desired.dates) for name, v in plain.items()} | desired.args, secret


def _merge(layers: Layers, flags: Mapping[str, str]) -> tuple[dict[str, Any], dict[str, str]]:
    """The plain values, and where to find the secret ones. Later layers win, and flags last."""
    source = {name: layer for layer, values in layers.items() for name in values}
    plain, secret = dict(flags), {}
    for name in source.keys() - flags.keys():
        value = layers[source[name]][name]
        if stays_out_of_redis(name, value):
            secret[name] = f"{source[name]}.{name}"
        else:
            plain[name] = value
    return plain, secret


def refuse_reserved_settings(settings: Mapping[str, str]) -> None:
    for name in settings.keys() & RESERVED_SETTINGS:
        raise UsageError(
            f"-s {name} is refused: fleet sets it from the inventory.", RESERVED_SETTINGS[name]
        )
