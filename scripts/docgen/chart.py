"""The chart on the performance page, drawn from the table of real pages that follows it."""

from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs/design/performance.md"
BARS = {
    "Scrapy-Redis": "#9aa4b1",
    "Scrapy in memory": "#9aa4b1",
    "fleet": "#1f6feb",
    "Parsing alone": "#d5dae0",
}
WIDTH, LEFT, LONGEST_BAR, LINE = 640, 140, 420, 22


def crawl_spider_rows() -> list[dict[str, str]]:
    lines = PAGE.read_text(encoding="utf-8").split("\n## ")[1].splitlines()
    header, *rows = [line.strip("| ").split(" | ") for line in lines if line.startswith("| ")]
    return [dict(zip(header, row, strict=True)) for row in rows]


def page() -> str:
    shapes = ['<text x="16" y="26">CPU time a page. Each site has its own scale.</text>']
    y = 36
    for row in crawl_spider_rows():
        y += LINE
        shapes.append(f'<text x="16" y="{y}" font-weight="bold">{row["Manual"]} manual</text>')
        times = {name: float(row[name]) for name in BARS}
        for name, time in times.items():
            y += LINE
            length = round(time / max(times.values()) * LONGEST_BAR)
            shapes += [
                f'<text x="{LEFT - 8}" y="{y}" text-anchor="end">{name}</text>',
                f'<rect x="{LEFT}" y="{y - 13}" width="{length}" height="16" fill="{BARS[name]}"/>',
                f'<text x="{LEFT + length + 6}" y="{y}">{time} ms</text>',
            ]
        y += LINE // 2
    size = f'width="{WIDTH}" height="{y + 6}"'
    style = 'font-family="sans-serif" font-size="13" fill="#1f2328"'
    start = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}>',
        f'<rect {size} fill="#fff"/>',
    ]
    return "\n".join([*start, *shapes, "</svg>\n"])
