"""Joins a program's connection to the host that it asked for, through the user's proxy if there is one."""

import asyncio
import socket
from base64 import b64encode
from contextlib import suppress

from yarl import URL

from loopguard.relay.server.upstream import CONNECT_SECONDS, READ_BUFFER, Upstream

ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"


async def tunnel(program: socket.socket, host: str, upstream: Upstream) -> None:
    """Carry bytes both ways, unread, until both sides are done. A proxy's own answer reaches the program as it is."""
    reader, writer = await asyncio.open_connection(sock=program, limit=READ_BUFFER)
    try:
        proxy = upstream.proxy_for(URL(f"https://{host}"))
        peer = URL(proxy or f"tcp://{host}")
        tls = upstream.tls() if peer.scheme == "https" else None
        async with asyncio.timeout(CONNECT_SECONDS):
            their_reader, their_writer = await asyncio.open_connection(
                peer.host, peer.port, ssl=tls, limit=READ_BUFFER, happy_eyeballs_delay=0.25
            )
    except (OSError, ValueError):
        writer.write(b"HTTP/1.1 502 Cannot connect\r\nContent-Length: 0\r\n\r\n")
    else:
        if proxy:
            login = b64encode(f"{peer.user}:{peer.password or ''}".encode()).decode()
            authorization = f"Proxy-Authorization: Basic {login}\r\n" if peer.user else ""
            their_writer.write(f"CONNECT {host} HTTP/1.1\r\nHost: {host}\r\n{authorization}\r\n".encode())
        else:
            writer.write(ESTABLISHED)
        await asyncio.gather(_copy(reader, their_writer), _copy(their_reader, writer))
        their_writer.close()
    writer.close()


async def _copy(source: asyncio.StreamReader, target: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while data := await source.read(READ_BUFFER):
            target.write(data)
            await target.drain()
        if target.can_write_eof():
            target.write_eof()
            return
    target.close()
