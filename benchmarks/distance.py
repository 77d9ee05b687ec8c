"""Puts a distance in front of a local port: `python -m benchmarks.distance PORT SECONDS` prints the new address."""

import asyncio
import contextlib
import subprocess
import sys
import time


async def _forward(reader, writer, seconds):
    """Each chunk is delayed alone, as on a wire, so one that follows closely does not wait twice."""
    loop = asyncio.get_running_loop()
    with contextlib.suppress(ConnectionError):
        while chunk := await reader.read(2**16):
            loop.call_at(time.monotonic() + seconds, writer.write, chunk)
    loop.call_later(seconds, writer.close)


async def _serve(port, round_trip):
    async def connect(reader, writer):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(_forward(reader, to_server, round_trip / 2), _forward(from_server, writer, round_trip / 2))

    server = await asyncio.start_server(connect, "127.0.0.1", 0)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
    await server.serve_forever()


@contextlib.contextmanager
def at_a_distance(url, round_trip):
    """The address at which the server at `url` is this many seconds away."""
    command = [sys.executable, __file__, url.rpartition(":")[2], str(round_trip)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


if __name__ == "__main__":
    asyncio.run(_serve(int(sys.argv[1]), float(sys.argv[2])))
