"""The settings of a tiny egg with which `doctor` asks a host what it has installed.

Scrapyd takes what `scrapy list` prints for the spiders' names, so this needs no job and no Redis.
"""

import json
import os
import sys
from importlib import metadata

from packaging.markers import default_environment

if __name__ == "_fleet_package_list":
    # In reverse, so that the copy that is first on the path wins.
    found = reversed(list(metadata.distributions()))
    packages = {name: each.version for each in found if (name := each.metadata["Name"])}
    report = {"python": sys.executable, "markers": default_environment(), "packages": packages}
    print(json.dumps(report), flush=True)
    os._exit(0)
