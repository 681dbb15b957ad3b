import argparse
import os
import platform
import signal
import sys
from dataclasses import astuple
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import (
    ceiling,
    commands,
    coverage,
    crawls,
    disk_queue,
    dupefilters,
    endurance,
    incremental,
    lines,
    lone,
    many_sites,
    packages,
    pages,
    politeness,
    real_pages,
    runs,
)
from benchmarks.harness import Bench

CASES = {
    name: case
    for module in (
        real_pages,
        pages,
        incremental,
        crawls,
        lone,
        coverage,
        runs,
        commands,
        packages,
        politeness,
        many_sites,
        lines,
        ceiling,
        dupefilters,
        disk_queue,
        endurance,
    )
    for name, case in module.CASES.items()
}


def main():
    parser = argparse.ArgumentParser("scripts/bench", description="Compare fleet with its peers.")
    parser.add_argument("cases", nargs="*", help=f"default: all of {', '.join(CASES)}")
    parser.add_argument("--repeats", type=int, default=3, help="runs of each side (default: 3)")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    print(f"{os.cpu_count()} cores, Python {platform.python_version()}, {options.repeats} runs\n")
    print("| Work | Peer | fleet | Peer's | Ratio | Target | Met |\n|---|---|--:|--:|--:|--:|---|")
    all_met = True
    for name in options.cases or CASES:
        print(f"{name}:", file=sys.stderr)
        with TemporaryDirectory(prefix="fleet-bench-") as folder:
            bench = Bench(Path(folder), options.repeats)
            try:
                for result in CASES[name](bench):
                    *cells, met = astuple(result)
                    print(f"| {' | '.join(cells)} | {'yes' if met else 'NO'} |", flush=True)
                    all_met &= met
            finally:
                bench.servers.stop()
    return 0 if all_met else 1


try:
    sys.exit(main())
except KeyboardInterrupt:
    sys.exit(130)
