"""The main process of `ncf serve`. It loads each model once, and forks workers that share it.

No process ever changes the model that it serves, so no response can mix two models.
"""

import ctypes
import gc
import logging
import signal
import sys
from contextlib import suppress
from time import sleep
from types import FrameType

import pyarrow as pa

from ncf.serving.http.access import AccessPolicy
from ncf.serving.http.app import create_app
from ncf.serving.http.gateway import Gateway
from ncf.serving.http.listener import Listener
from ncf.serving.http.reloader import ModelSource, Reloader
from ncf.serving.http.worker import STOP_SIGNALS, WorkerServer
from ncf.serving.http.worker_pool import WorkerPool
from ncf.serving.service import ListService

POLL_SECONDS = 0.2

logger = logging.getLogger(__name__)


class Supervisor:
    def __init__(
        self, source: ModelSource, listener: Listener, policy: AccessPolicy, worker_count: int
    ) -> None:
        self._listener = listener
        self._policy = policy
        self._pool = WorkerPool(worker_count, listener.socket)
        self._reloader = Reloader(source, self._pool.metrics)
        self._should_stop = False
        self._server: WorkerServer

    def run(self) -> None:
        """Serve until SIGTERM or SIGINT, and then finish the open requests."""
        for signal_number in STOP_SIGNALS:
            signal.signal(signal_number, self._handle_stop_signal)
        try:
            self._serve_first_model()
            while not self._should_stop:
                sleep(POLL_SECONDS)
                self._maintain_workers()
                if self._pool.has_room_for_generation:
                    self._reload_if_changed()
        finally:
            self._should_stop = True
            self._listener.close()
            self._pool.stop()

    def _handle_stop_signal(self, signal_number: int, frame: FrameType | None) -> None:
        # The exception interrupts a load. The flag remains if a callback from C discards it.
        if not self._should_stop:
            self._should_stop = True
            sys.exit(0)

    def _serve_first_model(self) -> None:
        service = self._reloader.load_first()
        self._prepare_generation(service)
        gc.freeze()  # a collection in a worker would write to, and so copy, every inherited object
        self._listener.listen()
        self._pool.maintain(self._server)
        logger.info("Serving %s at %s", _describe_model(service), self._listener.url)

    def _reload_if_changed(self) -> None:
        service = self._reloader.poll()
        if service is None:
            return
        self._prepare_generation(service)
        # Otherwise the new workers would inherit the previous model, and hold it until they exit.
        gc.unfreeze()
        gc.collect()
        _release_free_memory()
        gc.freeze()
        self._maintain_workers()
        logger.info("Reloaded: serving %s", _describe_model(service))

    def _prepare_generation(self, service: ListService) -> None:
        metrics = self._pool.metrics
        self._server = WorkerServer(Gateway(create_app(service, metrics), self._policy, metrics))
        self._pool.start_generation()

    def _maintain_workers(self) -> None:
        try:
            self._pool.maintain(self._server)
        except OSError as error:
            logger.error("Cannot start a worker, and will try again: %s", error)


def _describe_model(service: ListService) -> str:
    return f"{service.info['model']} {service.info['version']}"


def _release_free_memory() -> None:
    """Return the allocators' free pages to the system."""
    pa.default_memory_pool().release_unused()
    with suppress(AttributeError):  # only glibc has it
        ctypes.CDLL(None).malloc_trim(0)
