"""Having a stock Scrapyd host do one of `worker/errands.py`, by uploading an egg for it."""

import json
import secrets
from contextlib import suppress
from typing import Any, Literal

from fleet.egg.archive import errand_egg
from fleet.scrapyd import HostError, NoAnswerError, Scrapyd

# Not the user's project, whose versions and listings stay as they are whatever becomes of these.
_PROJECT = "fleet-packages"


def store_of(api: Scrapyd) -> Scrapyd:
    """Its versions are the host's sets of packages, their parts and any errand under way."""
    return api.for_project(_PROJECT)


def run_errand(
    api: Scrapyd,
    task: Literal["describe", "list_packages", "lacking", "receive", "sweep"],
    *,
    payload: bytes = b"",
    version: str = "",
    **arguments: object,
) -> Any:
    """What the function of that name returns. Under a steady `version`, it replaces what an
    interrupted one has left. Otherwise the host removes that after a day."""
    store, version = store_of(api), version or f"errand-{secrets.token_hex(6)}"
    is_answering = True
    try:
        store.upload(version, errand_egg({"task": task, **arguments}, payload))
        return json.loads(store.spiders(version, api.host.upload_timeout)[-1])
    except NoAnswerError:
        is_answering = False
        raise
    except (IndexError, ValueError):
        raise HostError("no answer", "Scrapyd did not pass on what its Python printed.") from None
    finally:
        if is_answering:
            with suppress(HostError):
                store.delete(version)
