"""The pages that a crawl kept, as another library reads their WARC, beside the site's own."""

from dataclasses import dataclass

from warcio import ArchiveIterator

from tests.soak.stage import SPIDER


@dataclass(frozen=True)
class Kept:
    """`not_kept` is fleet's count, and `missing` is how many finished pages the WARC lacks."""

    kept: int
    not_kept: int
    missing: int
    wrong_body: int

    @property
    def is_right(self):
        return self.kept > 0 and self.missing == self.not_kept and not self.wrong_body


def kept_pages(stage, finished):
    site, file = stage.site, stage.rig.folder / "pages.warc"
    exported = stage.fleet("pages", SPIDER, "-o", file)
    sent = {f"{site.url}/{n}": site.page(n).body.encode() for n in range(site.size)}
    with file.open("rb") as warc:
        bodies = [
            (record.rec_headers["WARC-Target-URI"], record.content_stream().read())
            for record in ArchiveIterator(warc)
            if record.rec_type == "response"
        ]
    return Kept(
        kept=len(bodies),
        not_kept=exported["not_kept"],
        missing=len(finished - dict(bodies).keys()),
        wrong_body=sum(body != sent.get(url) for url, body in bodies),
    )
