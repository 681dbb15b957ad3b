import json

import pytest

from fleet.outputs.batch import Entries


def test_every_line_is_valid_whatever_happened_to_the_entry():
    whole = '{"a": {"é": [1.5, null, "\\u4e66"]}, "b": []}'.encode()
    insertions = [b"", b"NaN,", *(bytes([byte]) for byte in b'{}[],:"\\ \n\r0-.eu\xff')]
    for at in range(len(whole)):
        entries = [whole[:at] + new + whole[at + cut :] for new in insertions for cut in (0, 1)]
        batch = Entries("", entries)
        lines = b"\n".join(batch.lines()).splitlines()
        assert [json.loads(line, parse_constant=pytest.fail) for line in lines] == batch.records


def test_broken_entries_do_not_add_up_to_valid_ones():
    entries = [b'{"a": [{}', b"{}]}", b"{}, {}, {}"]
    lines = Entries("", entries).lines()
    assert [json.loads(line)["_raw"].encode() for line in lines] == entries


def test_valid_entries_are_passed_on_byte_for_byte():
    entries = [b'{"a":1.10,"b":"\\u00e9"}', b'{"a": [{"b": [[], {}]}, -1e5, null]}', b"{}"]
    assert Entries("", [*entries, b"broken"]).lines() == [*entries, b'{"_raw": "broken"}']
