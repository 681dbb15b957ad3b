"""Any number of stand-in Scrapyd hosts, in one process that is too light to be what is measured.

Each host is a path prefix. They keep their versions' names, and run nothing.
"""

import asyncio
import json
import re
import sys
from collections import defaultdict
from contextlib import suppress

ANSWER_SECONDS = 0.05
UPLOAD_SECONDS = 1
SILENT = "silent"
FINISHED_JOBS = [
    {
        "id": f"{n:032x}",
        "project": "bench",
        "spider": "shared",
        "start_time": "2026-01-01 10:00:00.000000",
        "end_time": "2026-01-01 11:00:00.000000",
    }
    for n in range(5)
]

versions = defaultdict(list)


def answer(host, call, body):
    match call:
        case "listjobs.json":
            return {"pending": [], "running": [], "finished": FINISHED_JOBS}
        case "listversions.json":
            return {"versions": sorted(versions[host])}
        case "listspiders.json":
            return {"spiders": ["shared"]}
        case "addversion.json":
            versions[host].append(re.search(rb'name="version"\r\n\r\n(.+)\r\n', body)[1].decode())
            return {"spiders": 1}
        case "delversion.json":
            versions[host].remove(re.search(rb"version=([^&]+)", body)[1].decode())
            return {}
    return {"status": "error", "message": f"The stand-in has no {call}."}


async def converse(reader, writer):
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while True:
            head = (await reader.readuntil(b"\r\n\r\n")).decode()
            host, call = re.match(r"\w+ /(.+?)/([^? ]+)", head).groups()
            length = re.search(r"(?i)content-length: (\d+)", head)
            body = await reader.readexactly(int(length[1]) if length else 0)
            if host.startswith(SILENT):
                continue
            await asyncio.sleep(UPLOAD_SECONDS if call == "addversion.json" else ANSWER_SECONDS)
            reply = json.dumps({"status": "ok"} | answer(host, call, body))
            headers = f"Content-Type: application/json\r\nContent-Length: {len(reply)}"
            writer.write(f"HTTP/1.1 200 OK\r\n{headers}\r\n\r\n{reply}".encode())
    writer.close()


async def serve(port):
    server = await asyncio.start_server(converse, "127.0.0.1", port, backlog=1024)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1])))
