"""The settings of a tiny egg that removes a trial's unpacked files as Scrapyd loads it.

The trial's own job can't be relied on for that, as it may be killed.
"""

import os
import shutil
from pathlib import Path

if __name__ == "_fleet_sweep_trial":
    egg = Path(__file__).absolute().parent
    for folder in egg.parent.glob(f"{egg.stem.rpartition('-')[0]}-*.fleet-unpacked"):
        shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)
