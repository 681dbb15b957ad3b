"""The one way to change Scrapy, Scrapy-Redis or Twisted.

A plain assignment to a name that a new release has dropped succeeds, and then nothing calls it.
"""

from typing import Any


class MissingHookError(AttributeError):
    """The installed release lacks something that fleet must wrap."""


def wrap(owner: Any, name: str, replacement: Any) -> Any:
    """Replace an attribute of a class, object or module, and return what it was."""
    try:
        original = getattr(owner, name)
    except AttributeError:
        owner_name = getattr(owner, "__name__", type(owner).__name__)
        raise MissingHookError(f"{owner_name}.{name} is missing") from None
    setattr(owner, name, replacement)
    return original
