from . import PAGES, ROOT

for path, page in PAGES.items():
    (ROOT / path).write_text(page(), encoding="utf-8", newline="\n")
    print(f"Wrote {path}.")
