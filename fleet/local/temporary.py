"""A throwaway fleet for the sample project."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import tomli_w

from fleet.errors import FleetError
from fleet.inventory import Inventory, load_inventory
from fleet.local.interrupts import unwinding_on_signals
from fleet.local.lifecycle import down, up
from fleet.local.servers import LOOPBACK, free_port

HOST_NAMES = ("a", "b", "c")


def sample_project_path() -> Path:
    """Beside this module in an installed wheel, and at the root of a checkout."""
    here = Path(__file__).resolve().parent
    for folder in (here, here.parents[1]):
        if (folder / "sample_project" / "scrapy.cfg").is_file():
            return folder / "sample_project"
    raise FleetError("The sample project is missing from this installation.", "Reinstall fleet.")


@contextmanager
def temporary_fleet() -> Iterator[tuple[Inventory, str]]:
    """A running fleet's inventory and its demo site's URL. It is removed after the block."""
    with unwinding_on_signals(), TemporaryDirectory(prefix="fleet-demo-") as folder:
        file = Path(folder) / "inventory.toml"
        file.write_text(_inventory_text(), encoding="utf-8")
        inventory = load_inventory(file)
        try:
            site_url = up(inventory, free_port()).site_url
            yield load_inventory(file), site_url  # Now with the servers' passwords.
        finally:
            down(inventory)


def _inventory_text() -> str:
    return tomli_w.dumps(
        {
            "project": {"name": "sample", "path": str(sample_project_path())},
            "redis": {"url": f"redis://{LOOPBACK}:{free_port()}/0"},
            "hosts": {name: {"url": f"http://{LOOPBACK}:{free_port()}"} for name in HOST_NAMES},
        }
    )
