"""A local service's lasting address:  python relay.py PORT FILE

Each connection is passed on to the port that FILE names at that moment. It ends when FILE is gone.
"""

import asyncio
import sys
from contextlib import closing, suppress
from pathlib import Path

HOST = "127.0.0.1"


async def _pour(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()
        writer.write_eof()
    except OSError:
        writer.close()


async def _serve(port: int, target: Path) -> None:
    async def pass_on(from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        with suppress(OSError, ValueError), closing(to_client):
            from_service, to_service = await asyncio.open_connection(HOST, int(target.read_text()))
            with closing(to_service):
                await asyncio.gather(_pour(from_client, to_service), _pour(from_service, to_client))

    await asyncio.start_server(pass_on, HOST, port)
    while target.exists():
        await asyncio.sleep(5)


if __name__ == "__main__":
    asyncio.run(_serve(int(sys.argv[1]), Path(sys.argv[2])))
