"""`ban` under a spider's table: how to recognise a page that a site serves in place of its own."""

from dataclasses import dataclass

from fleet.inventory.table import Table

_EXAMPLE = 'Write it as ban = { status = [418], text = ["verify you are human"] }.'


@dataclass(frozen=True)
class Ban:
    """A response matches if it has one of the statuses, or holds one of the texts."""

    status: tuple[int, ...] = ()
    text: tuple[str, ...] = ()


def ban_in(spider: Table, key: str) -> Ban | None:
    if key not in spider:
        return None
    table = spider.table(key)
    table.allow(("status", "text"))
    ban = Ban(table.counts("status", 201, 999) or (), table.texts("text") or ())
    if not all(text.strip() for text in ban.text):
        raise table.error("text", "has a blank text, which every page would match", _EXAMPLE)
    if ban == Ban():
        raise spider.error(key, "has no status and no text", _EXAMPLE)
    return ban
