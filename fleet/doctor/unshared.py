"""What each host or worker keeps to itself, where one Scrapy process would have only one."""

from fleet.crawls.view import CrawlView
from fleet.doctor.finding import Finding, Findings

# By kind: the check, the cause and the fix.
_ADVICE = {
    "files": (
        "per-host",
        "{name} is a local folder, so each host has its own, with the files that it fetched.",
        "Use S3, GCS, FTP or a shared mount, or collect the files from every host.",
    ),
    "cache": (
        "per-host",
        "With {name}, each host has its own cache, and a request can go to any host.",
        "Use one host or a shared storage, if no page may be fetched again.",
    ),
    "limit": (
        "per-worker",
        "{name} is not a limit for the crawl: each worker has its own count, and closes alone.",
        "Only the worker runtime counts for the whole crawl. `fleet run {spider}` has one count.",
    ),
    "stats": (
        "per-worker",
        "Each worker has its own stats, so a monitor ({name}) sees only that worker's share.",
        "Check the whole crawl with `fleet status {spider} --json`.",
    ),
}


def unshared_state(view: CrawlView) -> Findings:
    for name, kind in view.info.unshared.items() if view.info else ():
        if kind in _ADVICE:  # A later fleet may have built the release.
            check, cause, fix = (t.format(name=name, spider=view.name) for t in _ADVICE[kind])
            if check == "per-host" or not view.is_only_for_runs:
                yield Finding("warning", check, f"spider {view.name}", cause, fix)
