from scrapy import Field, Item


class Page(Item):
    url = Field()
    title = Field()
    size = Field()  # Of the body, in bytes.
    links = Field()


class Product(Item):
    # From the list page.
    name = Field()
    price = Field()
    # From the detail page.
    url = Field()
    sku = Field()
    stock = Field()
    description = Field()
