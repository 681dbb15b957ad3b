"""JSON on a terminal has no character that the terminal would obey, and keeps its value."""

import json
import os
import pty
from contextlib import suppress

from tests.support import item_rig

shop = item_rig.shop
HOSTILE = "\x9b2J \u202egpj.exe \x7f \\\x9d 书"


def on_a_terminal(rig, *args):
    screen, device = pty.openpty()
    process = rig.spawn(*args, stdout=device)
    os.close(device)
    shown = b""
    with suppress(OSError), os.fdopen(screen, "rb", buffering=0) as output:
        while chunk := output.read(4096):
            shown += chunk
    assert process.wait() == 0, process.stderr.read()
    assert not set(shown.decode()) & set("\x9b\x9d\x7f\u202e")
    return [json.loads(line) for line in shown.splitlines()]


def test_items(shop):
    item = {HOSTILE: HOSTILE}
    entry = json.dumps(item, ensure_ascii=False).encode()
    shop.push([entry, HOSTILE.encode()])
    assert on_a_terminal(shop, "items", "shop", "--json") == [item, {"_raw": HOSTILE}]
    assert shop.export("--json").stdout_bytes.startswith(entry)


def test_seeds(shop, tmp_path):
    seed = {"url": "http://127.0.0.1/", "meta": {"title": HOSTILE}}
    file = tmp_path / "seeds.jsonl"
    file.write_text(json.dumps(seed, ensure_ascii=False), encoding="utf-8")
    assert on_a_terminal(shop, "seed", "shop", "--file", file, "--dry-run", "--json") == [seed]
