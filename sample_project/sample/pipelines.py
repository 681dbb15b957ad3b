"""Cleaning and validating products. Older Scrapy releases pass `spider`; newer ones do not."""

import re

from scrapy import Spider
from scrapy.exceptions import DropItem

from sample.items import Product


class CleanProduct:
    def process_item(self, item: Product, spider: Spider | None = None) -> Product:
        for field in ("name", "sku", "description"):
            item[field] = " ".join((item.get(field) or "").split())
        price, stock = _number(item.get("price")), _number(item.get("stock"))
        item["price"] = price
        item["stock"] = None if stock is None else int(stock)
        return item


class ValidateProduct:
    def process_item(self, item: Product, spider: Spider | None = None) -> Product:
        if missing := [field for field in ("name", "sku", "price") if not item.get(field)]:
            raise DropItem(f"{item.get('url')} has no {' or '.join(missing)}")
        return item


def _number(text: str | None) -> float | None:
    """The first number in text such as "$1,024.50" or "3 in stock"."""
    match = re.search(r"\d[\d,]*(\.\d+)?", text or "")
    return float(match[0].replace(",", "")) if match else None
