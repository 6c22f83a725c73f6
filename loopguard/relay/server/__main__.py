"""`python -m loopguard.relay.server LISTENER LINK`: serve a listening socket until the supervisor's link closes."""

import asyncio
import gc
import logging
import socket
import sys

from aiohttp import web

from loopguard.relay.server.link import Link
from loopguard.relay.server.routing import Router

_READ_BUFFER = 1 << 20


async def _serve(listener: socket.socket, supervisor: socket.socket) -> None:
    loop = asyncio.get_running_loop()
    _, link = await loop.create_unix_connection(Link, sock=supervisor)
    await link.is_set_up.wait()
    # Cancelled handlers are how a request learns that its program has hung up.
    server = web.Server(
        Router(link).handle,
        handler_cancellation=True,
        access_log=None,
        auto_decompress=False,
        read_bufsize=_READ_BUFFER,
    )
    serving = await loop.create_server(server, sock=listener, backlog=socket.SOMAXCONN)
    gc.freeze()  # or parsing a large request would have the collector go through every module
    await serving.serve_forever()


if __name__ == "__main__":
    logging.disable()  # aiohttp would quote a malformed request, with its key
    asyncio.run(_serve(*(socket.socket(fileno=int(descriptor)) for descriptor in sys.argv[1:])))
