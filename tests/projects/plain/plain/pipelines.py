class PlainPipeline:
    """As in the template, the settings don't enable it."""

    def process_item(self, item, spider=None):
        return item
