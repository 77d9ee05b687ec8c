"""A policy server that allows everything after a delay, and does as little as it can."""

import asyncio
import re
import sys

BODY = b'{"verdict": "allow", "valid": true, "active": true}'
REPLY = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%s" % (len(BODY), BODY)


async def answer(reader, writer):
    try:
        while True:
            length = re.search(rb"(?i)content-length: (\d+)", await reader.readuntil(b"\r\n\r\n"))
            await reader.readexactly(int(length[1]) if length else 0)
            await asyncio.sleep(float(sys.argv[1]))
            writer.write(REPLY)
    except (asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
        writer.close()


async def main():
    server = await asyncio.start_server(answer, "127.0.0.1", 0)
    while await asyncio.to_thread(sys.stdin.readline):
        print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)


asyncio.run(main())
