"""The listening socket, which every worker inherits."""

import errno
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from ncf.core.errors import UserError

BACKLOG = 2048


class Listener:
    """Binds before the model loads, so that a port in use fails fast. Listens once it is warm."""

    def __init__(self, host: str, port: int) -> None:
        try:
            candidates = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            raise UserError(
                f"Cannot resolve --host {host!r}: {error}. Give an address of this machine, such "
                "as 127.0.0.1."
            ) from None
        # `localhost` may resolve to both families, and more clients try IPv4.
        candidate = min(candidates, key=lambda entry: entry[0] != socket.AF_INET)
        family = candidate[0]
        self._socket_address = candidate[4]
        self.address = str(self._socket_address[0])
        self._port = port
        with self._translate_errors():
            # asyncio sets TCP_NODELAY only if the protocol is explicit.
            self.socket = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)

    @property
    def url(self) -> str:
        host = f"[{self.address}]" if ":" in self.address else self.address
        return f"http://{host}:{self.socket.getsockname()[1]}"

    def bind(self) -> None:
        with self._translate_errors():
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            self.socket.bind(self._socket_address)

    def listen(self) -> None:
        with self._translate_errors():
            self.socket.listen(BACKLOG)

    def close(self) -> None:
        self.socket.close()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            hint = "Choose another --host or --port."
            if error.errno == errno.EADDRINUSE:
                hint = "Stop the program that uses the port, or choose another --port."
            raise UserError(
                f"Cannot listen on {self.address}, port {self._port}: {error.strerror}. {hint}"
            ) from None
