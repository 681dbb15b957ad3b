"""Switches the project's item pipelines, feeds and extensions off, for a trial."""

from scrapy.settings import BaseSettings

_OFF: dict[str, object] = {
    "ITEM_PIPELINES": {},
    "ITEM_PIPELINES_BASE": {},
    "FEEDS": {},
    "FEED_URI": None,
    "STATSMAILER_RCPTS": [],
    "MEMUSAGE_NOTIFY_MAIL": [],
}
_KEPT_PACKAGES = ("scrapy", __name__.partition(".")[0])


class NoOutputs:
    """The last add-on. The spider and the others have had their say, and no extension is built."""

    priority: int

    @classmethod
    def install(cls, settings: BaseSettings, priority: int) -> None:
        cls.priority = priority
        settings.set("ADDONS", {**settings["ADDONS"], f"{__name__}.NoOutputs": 10**9}, priority)

    def update_settings(self, settings: BaseSettings) -> None:
        settings.setdict(_OFF, self.priority)
        for extensions in (settings["EXTENSIONS"], settings["EXTENSIONS_BASE"]):
            for extension in list(extensions):
                path = extension if isinstance(extension, str) else extension.__module__
                if path.partition(".")[0] not in _KEPT_PACKAGES:
                    extensions.set(extension, None, self.priority)
