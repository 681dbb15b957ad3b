"""Whether entries can be passed on as they are. This check is most of an export's work."""

import orjson


def are_plain_objects(entries: list[bytes]) -> bool:
    """True if each is a valid JSON object on one line."""
    text = b"".join(entries)
    if b"\n" in text or b"\r" in text:
        return False
    try:
        return set(map(type, map(orjson.loads, entries))) == {dict}
    except ValueError:
        return False
