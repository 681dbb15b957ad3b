"""Reading an item's fields, and deciding that too few are filled."""

from dataclasses import dataclass, field

import attrs
import pytest
import scrapy

from fleet.crawls.fields import regressions, shortfalls
from fleet.store.crawl.coverage import MAX_FIELDS, Coverage
from fleet.worker.extensions.items import ItemFields


class Product(scrapy.Item):
    name, price, seller, unset = (scrapy.Field() for _ in range(4))


@dataclass
class Data:
    name: str
    price: object
    seller: object
    unset: str = field(init=False)


@attrs.define
class Attrs:
    name: str
    price: object
    seller: object


def lines(item, *expected):
    return set(ItemFields(expected).shape_of(item).splitlines())


@pytest.mark.parametrize("kind", [dict, Product, Data, Attrs])
def test_every_kind_of_item_also_within_another(kind):
    item = kind(name="a", price=None, seller=kind(name=" ", price=0, seller=None))
    inner = {"eseller.name", "fseller.price", "eseller.seller"}
    found = {line for line in lines(item) if "unset" not in line}
    assert found == {"fname", "eprice", "fseller", *inner}


def test_what_counts_as_filled():
    empty = [
        None,
        "",
        " \n\xa0",
        b" ",
        [],
        {},
        (),
        set(),
        [None, ""],
        [[]],
        {"a": ""},
        float("nan"),
    ]
    assert not [value for value in empty if "ex" not in lines({"x": value})]
    filled = [0, 0.0, False, "0", b"a", ["", "a"], [0], {1}, object()]
    assert not [value for value in filled if "fx" not in lines({"x": value})]


def test_a_field_in_a_list_is_filled_if_any_element_has_it():
    item = {"offers": [{"price": 1, "note": ""}, {"price": None}, {"size": "L"}]}
    assert lines(item) == {"foffers", "foffers.price", "eoffers.note", "foffers.size"}


def test_expected_fields_are_found_past_every_limit():
    deep = {"end": 1}
    for _ in range(8):
        deep = {"in": deep}
    item = deep | {"specs": dict.fromkeys(map(str, range(5000)), 1), "last": 1}
    item["offers"] = [{}] * 99 + [{"price": 1}]
    paths = ("in." * 8 + "end", "specs.4999", "offers.price")
    found = lines(item, *paths, "absent")
    assert found >= {*(f"F{path}" for path in paths), "Eabsent", "flast", "~"}
    assert len(found) == MAX_FIELDS + 5


def test_odd_names_and_cycles():
    item = {1: 1, "a\nb": 1, "\udc80": 1, "价格": 1}
    assert lines(item) == {"f1", "fa b", "f?", "f价格"}
    item["self"] = [item]
    assert "fself.self.1" in lines(item)


def test_identities():
    fields = ItemFields(unique=("shop.id", "sku"))

    def identity(item, place="list"):
        return fields.identity_of(item, place)

    first = identity({"sku": 0, "shop": {"id": "a"}, "other": 1})
    assert first == identity({"shop.id": "a", "sku": 0}) != b""
    assert first != identity({"shop.id": "b", "sku": 0})
    assert first != identity({"shop.id": "a", "sku": 0}, "another list")
    assert identity({"sku": 0}) == identity({"shop.id": " ", "sku": 0}) == b""


@pytest.mark.parametrize(
    ("filled", "items", "share", "is_short"),
    [
        (0, 0, 1, False),
        (499, 500, 1, True),
        (19, 20, 0.98, False),
        (485, 500, 0.98, False),
        (475, 500, 0.98, True),
        (0, 3, 0.98, True),
        (0, 3, 0.1, False),
        (0, 500, 0, False),
    ],
)
def test_a_shortfall_is_more_than_chance(filled, items, share, is_short):
    assert bool(shortfalls(Coverage(items, {"a": filled}), {"a": share})) == is_short


@pytest.mark.parametrize(
    ("old", "new", "halts"),
    [
        (100, 0, True),
        (100, 100, False),
        (0, 0, False),
        (0, 50, False),
        (60, 55, False),
        (85, 0, True),
    ],
)
def test_a_regression(old, new, halts):
    before, after = Coverage(100, {"a": old}), Coverage(100, {"a": new})
    assert bool(regressions(before, after, {"a": 0.98})) == halts
