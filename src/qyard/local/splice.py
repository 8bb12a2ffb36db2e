"""Passing bytes between two connections without reading them."""

import asyncio
from asyncio import StreamReader, StreamWriter
from contextlib import suppress

_CHUNK = 1 << 18


async def splice(
    reader: StreamReader,
    writer: StreamWriter,
    other_reader: StreamReader,
    other_writer: StreamWriter,
) -> None:
    """At the pace of the slower, until either ends. Both are closed then."""
    tasks = [
        asyncio.create_task(_copy(reader, other_writer)),
        asyncio.create_task(_copy(other_reader, writer)),
    ]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        writer.close()
        other_writer.close()


async def _copy(reader: StreamReader, writer: StreamWriter) -> None:
    with suppress(OSError):
        while data := await reader.read(_CHUNK):
            writer.write(data)
            await writer.drain()
