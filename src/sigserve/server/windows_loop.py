"""The event loop on Windows, where there is no uvloop."""

import asyncio
import socket
import sys
from typing import Any

assert sys.platform == "win32"

# ERROR_NETNAME_DELETED, ERROR_CONNECTION_ABORTED, WSAECONNABORTED and WSAECONNRESET.
_CLIENT_HAS_GONE = (64, 1236, 10053, 10054)


class _Proactor(asyncio.IocpProactor):
    """asyncio's own closes a port for good when one client resets its connection before it is accepted."""

    def accept(self, listener: socket.socket) -> asyncio.Future[Any]:
        return asyncio.ensure_future(self._next_client(listener))

    async def _next_client(self, listener: socket.socket) -> Any:
        while True:
            try:
                return await super().accept(listener)
            except OSError as error:
                if error.winerror not in _CLIENT_HAS_GONE:
                    raise


def new_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.ProactorEventLoop(_Proactor())
    loop.set_exception_handler(_report)
    return loop


def _report(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """asyncio would log a traceback for each client that resets its connection."""
    if getattr(context.get("exception"), "winerror", None) not in _CLIENT_HAS_GONE:
        loop.default_exception_handler(context)
