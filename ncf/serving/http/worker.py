"""A worker process: uvicorn on the supervisor's socket, until it is retired or stopped."""

import asyncio
import gc
import os
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from types import FrameType

import uvicorn

from ncf.serving.http.gateway import Gateway
from ncf.serving.http.listener import BACKLOG
from ncf.serving.http.protocol import BoundedProtocol

RETIRE_SIGNAL = signal.SIGUSR1  # newer workers have taken over the socket
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
WORKER_SIGNALS = (RETIRE_SIGNAL, *STOP_SIGNALS)

# Longer than the 60 seconds of common proxies, so that they close an idle connection first.
KEEP_ALIVE_SECONDS = 75
# How long an idle connection may still send a request, once the worker no longer accepts any.
RETIRE_DRAIN_SECONDS = 5.0
STOP_DRAIN_SECONDS = 0.5
OPEN_REQUEST_TIMEOUT_SECONDS = 20
DRAIN_POLL_SECONDS = 0.02
# The event loop waits this long for the GIL, each time, while a costly request runs on a thread.
GIL_SWITCH_SECONDS = 0.0002
GC_THRESHOLD = 5_000  # the supervisor's is far higher, which would give long pauses


def build_config(gateway: Gateway) -> uvicorn.Config:
    """Return the loaded configuration, so that workers inherit its imports."""
    config = uvicorn.Config(
        gateway,
        http=BoundedProtocol,
        ws="none",
        lifespan="off",
        interface="asgi3",
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        workers=1,  # otherwise it reads WEB_CONCURRENCY
        backlog=BACKLOG,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=OPEN_REQUEST_TIMEOUT_SECONDS,
    )
    config.load()
    config.get_loop_factory()
    return config


class WorkerServer(uvicorn.Server):
    """The supervisor creates it, and forks with WORKER_SIGNALS blocked."""

    def __init__(self, gateway: Gateway) -> None:
        super().__init__(build_config(gateway))
        self._gateway = gateway
        self._supervisor_pid = os.getpid()
        self._drain_seconds = RETIRE_DRAIN_SECONDS

    def run_after_fork(self, listening_socket: socket.socket) -> None:
        sys.setswitchinterval(GIL_SWITCH_SECONDS)
        gc.set_threshold(GC_THRESHOLD)
        self.run([listening_socket])

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        for signal_number in WORKER_SIGNALS:
            signal.signal(signal_number, self.handle_exit)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, WORKER_SIGNALS)
        yield

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self.should_exit = True
        if sig != RETIRE_SIGNAL:
            self._drain_seconds = STOP_DRAIN_SECONDS

    async def on_tick(self, counter: int) -> bool:
        if os.getppid() != self._supervisor_pid:  # the supervisor was killed
            self.handle_exit(signal.SIGTERM, None)
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Drain the connections first: uvicorn closes idle ones, with a request perhaps in transit.

        uvicorn's own `timeout_lame_duck` keeps accepting connections, for the outdated model.
        """
        # Without uvloop, closing a server drops a connection that is accepted but not yet set up.
        for listening_socket in sockets or []:
            asyncio.get_running_loop().remove_reader(listening_socket.fileno())
        await asyncio.sleep(DRAIN_POLL_SECONDS)
        for server in self.servers:
            server.close()
        self._gateway.start_draining()
        start_time = monotonic()
        await asyncio.sleep(DRAIN_POLL_SECONDS)  # connections that were just accepted register
        while self.server_state.connections and monotonic() - start_time < self._drain_seconds:
            await asyncio.sleep(DRAIN_POLL_SECONDS)
        await super().shutdown(sockets)
