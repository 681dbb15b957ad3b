import random
import shutil
import sys
import tempfile
from pathlib import Path
from subprocess import TimeoutExpired

import click

from fleet.errors import Exit, FleetError
from fleet.local.process import unwinding_on_signals
from tests.soak.crawl import crawl
from tests.soak.kept import kept_pages
from tests.soak.schedule import schedule
from tests.soak.stage import SPIDER, SoakError, staged

FLEET, PLAIN = "fleet", "Scrapy-Redis"
ROWS = ("pages", "faults", "lost", "stored_twice", "listed_as_failed", "fetched_again", "seconds")


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--seed", type=int, metavar="N", help="Chooses the faults. Default: a random one.")
@click.option(
    "--pages", type=click.IntRange(min=2000), default=20_000, metavar="N", show_default=True
)
@click.option("--fleet-only", is_flag=True, help="Skip the crawl under plain Scrapy-Redis.")
def soak(seed, pages, fleet_only):
    """Crawl a local site under faults, with fleet's runtime and then with plain Scrapy-Redis.

    It exits with 1 if fleet lost a page, stored one twice or did not finish. So it does if a
    finished page is neither kept nor counted as not kept, or a kept body is not the site's.
    """
    seed = random.randrange(10_000) if seed is None else seed
    folder = Path(tempfile.mkdtemp(prefix="fleet-soak-"))
    try:
        with unwinding_on_signals():
            passed = compare(folder, seed, pages, [FLEET] if fleet_only else [FLEET, PLAIN])
    except KeyboardInterrupt:
        shutil.rmtree(folder)
        sys.exit(Exit.INTERRUPTED)
    except (SoakError, FleetError, TimeoutExpired) as error:
        click.echo(error, err=True)
        passed = False
    if not passed:
        sys.exit(f"Failed with seed {seed}. The logs and Redis's data are in {folder}.")
    shutil.rmtree(folder)


def compare(folder, seed, pages, sides):
    faults, tallies, kept = schedule(seed, pages), {}, None
    try:
        for side in sides:
            click.echo(f"{side}, seed {seed}", err=True)
            with staged(folder / side, pages, runtime=side == FLEET) as stage:
                tallies[side] = crawl(stage, faults)
                if side == FLEET:
                    kept = kept_pages(stage, set(stage.rig.crawled(SPIDER)))
    finally:
        if tallies:
            show(tallies, kept)
    ours = tallies[FLEET]
    is_whole = ours.is_done and not (ours.lost or ours.stored_twice)
    return is_whole and ours.faults == len(faults) and kept.is_right


def show(tallies, kept):
    click.echo(" " * 16 + "".join(f"{side:>14}" for side in tallies))
    for row in ROWS:
        figures = "".join(f"{getattr(tally, row):>14,}" for tally in tallies.values())
        click.echo(f"{row.replace('_', ' '):<16}{figures}")
    for row, figure in vars(kept).items() if kept else ():
        click.echo(f"{row.replace('_', ' '):<16}{figure:>14,}")
    for side, tally in tallies.items():
        if not tally.is_done:
            click.echo(f"Under {side}, `fleet wait` did not see the crawl done.")


if __name__ == "__main__":
    soak(prog_name="scripts/soak")
