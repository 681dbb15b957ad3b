def write_urls(rig, count, name="urls.txt"):
    urls = [f"https://example.com/{name}/{number}" for number in range(count)]
    (rig.folder / name).write_text("\n".join(urls))
    return rig.folder / name, [url.encode() for url in urls]
