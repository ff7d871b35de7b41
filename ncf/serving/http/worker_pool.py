"""Fork, replace, retire and stop the worker processes."""

import logging
import multiprocessing
import os
import signal
import socket
from multiprocessing.process import BaseProcess
from time import monotonic

from ncf.serving.http.metrics import SharedMetrics, SupervisorValue
from ncf.serving.http.worker import (
    OPEN_REQUEST_TIMEOUT_SECONDS,
    RETIRE_DRAIN_SECONDS,
    RETIRE_SIGNAL,
    WORKER_SIGNALS,
    WorkerServer,
)

MAX_GENERATIONS = 4  # each holds a model, so further reloads wait for the oldest to drain
KILL_TIMEOUT_SECONDS = RETIRE_DRAIN_SECONDS + OPEN_REQUEST_TIMEOUT_SECONDS + 2

logger = logging.getLogger(__name__)


class WorkerPool:
    """The workers of the current model, and those of earlier models that are still draining."""

    def __init__(self, worker_count: int, listening_socket: socket.socket) -> None:
        self.metrics = SharedMetrics(worker_count * MAX_GENERATIONS)
        self._worker_count = worker_count
        self._socket = listening_socket
        self._processes: dict[int, BaseProcess] = {}  # by their slot in `metrics`
        self._current_slots: set[int] = set()
        self._kill_deadlines: dict[int, float] = {}  # by slot, for workers that were told to exit

    @property
    def has_room_for_generation(self) -> bool:
        return len(self._processes) + self._worker_count <= self.metrics.slot_count

    def start_generation(self) -> None:
        """Mark the running workers as outdated. They serve until `maintain` has replaced them."""
        self._current_slots.clear()

    def maintain(self, server: WorkerServer) -> None:
        """Fork `server` until it has all its workers, and then retire the outdated ones."""
        self._reap_workers()
        while len(self._current_slots) < self._worker_count:
            self._fork_worker(server)
        for slot in self._processes.keys() - self._current_slots - self._kill_deadlines.keys():
            self._request_exit(slot, RETIRE_SIGNAL)

    def stop(self) -> None:
        """Let every worker finish its open requests, and wait for it."""
        self._current_slots.clear()
        self._reap_workers()
        for slot in self._processes:
            self._request_exit(slot, signal.SIGTERM)
        for slot, process in self._processes.items():
            process.join(max(0, self._kill_deadlines[slot] - monotonic()))
            process.kill()
            process.join()

    def _request_exit(self, slot: int, signal_number: int) -> None:
        process = self._processes[slot]
        if process.pid and process.is_alive():
            os.kill(process.pid, signal_number)
        self._kill_deadlines[slot] = monotonic() + KILL_TIMEOUT_SECONDS

    def _reap_workers(self) -> None:
        for slot, process in list(self._processes.items()):
            if process.is_alive():
                if slot in self._kill_deadlines and monotonic() > self._kill_deadlines[slot]:
                    process.kill()
                continue
            if slot in self._current_slots:
                self._current_slots.remove(slot)
                self.metrics.supervisor_values[SupervisorValue.WORKER_RESTART_COUNT] += 1
                logger.error(
                    "Worker %s exited with code %s. Starting another.",
                    process.pid,
                    process.exitcode,
                )
            self._kill_deadlines.pop(slot, None)
            self._processes.pop(slot).close()

    def _fork_worker(self, server: WorkerServer) -> None:
        slot = min(set(range(self.metrics.slot_count)) - self._processes.keys())
        self.metrics.slot_index = slot
        context = multiprocessing.get_context("fork")
        process = context.Process(target=server.run_after_fork, args=(self._socket,), daemon=True)
        # Until it has its own handlers, the worker would run the supervisor's.
        previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, WORKER_SIGNALS)
        try:
            process.start()
            self._processes[slot] = process
            self._current_slots.add(slot)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
