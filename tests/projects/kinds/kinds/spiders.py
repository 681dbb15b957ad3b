import dataclasses
import datetime
import decimal
import importlib.util

import attrs
import scrapy
from scrapy.exporters import CsvItemExporter

PRICE = {"serializer": lambda cents: f"{cents / 100:.2f}"}
VALUES = {
    "title": 'Crème, "brûlée"\n',
    "price": 1250,
    "cost": 900,
    "tags": ["a", "b c"],
    "single": ("one",),
    "none": [],
    "flag": True,
    "nothing": None,
    "longitude": "-0.1276",
    "phone": "+44 20 7946 0000",
    "ratio": -1.5,
    "seen": datetime.datetime(2026, 3, 1, 2, 30),
    "day": datetime.date(2026, 3, 1),
    "exact": decimal.Decimal("-1.10"),
}
META = {name: PRICE if name == "price" else {} for name in VALUES}

FIELDS = {name: scrapy.Field(meta) for name, meta in META.items()}
Product = type(scrapy.Item)("Product", (scrapy.Item,), {"unset": scrapy.Field(), **FIELDS})
Data = dataclasses.make_dataclass(
    "Data", [(name, object, dataclasses.field(metadata=meta)) for name, meta in META.items()]
)
Attrs = attrs.make_class("Attrs", {name: attrs.field(metadata=m) for name, m in META.items()})
KINDS = [Product, dict, Data, Attrs]
if importlib.util.find_spec("pydantic"):
    import pydantic

    declared = {name: (object, pydantic.Field(json_schema_extra=m)) for name, m in META.items()}
    KINDS.append(pydantic.create_model("Model", **declared))


class Semicolons(CsvItemExporter):
    def __init__(self, file, **options):
        super().__init__(file, delimiter=";", **options)


class Kinds(scrapy.Spider):
    name = "kinds"
    start_urls = ("data:,",)

    def parse(self, response):
        yield from (kind(**VALUES) for kind in KINDS)
        yield Product(price=5, title="sparse")


class Picked(Kinds):
    """Its last item has a value that the serializer of a field that is left out can't take."""

    name = "picked"
    custom_settings = {
        "FEED_EXPORT_FIELDS": {"tags": "Tags", "unset": "Unset", "title": "Titre é"},
        "FEED_EXPORT_ENCODING": None,
        "FEED_EXPORT_INDENT": 2,
    }

    def parse(self, response):
        yield from super().parse(response)
        yield Product(price=None, title="free 😀")


class Nested(Kinds):
    name = "nested"

    def parse(self, response):
        yield {"item": Product(price=1), "sizes": [1, 2], "set": {"a"}, "map": {1: [None]}}


class Odd(Kinds):
    """Scrapy's JSON exporters take none of these."""

    name = "odd"

    def parse(self, response):
        yield {"body": "é".encode(), "headers": {b"Server": [b"x"]}}
        yield {b"Server": [b"x"], datetime.date(2026, 3, 1): Product(cost={(1, 2): 3})}


class Unpriced(Kinds):
    name = "unpriced"
    start_urls = ("data:,1", "data:,2", "data:,")

    def parse(self, response):
        yield Product(price=int(response.text) if response.text else None)
        yield Product(title=response.url)


class Empty(Kinds):
    name = "empty"

    def parse(self, response):
        return []
