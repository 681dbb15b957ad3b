"""The scripts that people write for each end of a crawl: one Redis call for each entry."""

import sys
from itertools import islice
from pathlib import Path

from redis import Redis


def seed(client, key, file, count):
    with file.open() as lines:
        for line in islice(lines, count):
            client.rpush(key, line.strip())


def export(client, key, file, count):
    with file.open("ab") as output:
        for _ in range(count):
            output.write(client.lpop(key) + b"\n")


job, port, key, file, count = sys.argv[1:]
{"seed": seed, "export": export}[job](Redis("127.0.0.1", int(port)), key, Path(file), int(count))
