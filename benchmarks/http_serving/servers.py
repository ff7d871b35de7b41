"""Start and stop servers on loopback, and describe the requests and responses of each."""

import os
import socket
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from subprocess import STDOUT
from tempfile import TemporaryFile
from typing import NamedTuple

import psutil

from benchmarks.http_serving.load import HOST, LoadResult, Request, send_request

K = 10
WAIT_TIMEOUT_SECONDS = 600  # the first start compiles kernels
POLL_SECONDS = 0.01
SETTLE_SECONDS = 0.5  # a sum of PSS is wrong while workers start or exit
RECOMMEND_PATH = "/v1/recommend"


class Api(NamedTuple):
    build_request: Callable[[str], Request]  # for the top K unseen items of a user id
    get_item_ids: Callable[[dict], list[str]]  # from a response

    def validate_result(self, result: LoadResult) -> None:
        """Exit unless every response has status 200 and K items."""
        short_count = sum(len(self.get_item_ids(body)) != K for body in result.bodies)
        if result.failure_count or short_count or not result.bodies:
            sys.exit(
                f"Of {result.response_count} responses, {result.failure_count} failed "
                f"and {short_count} did not have {K} items."
            )


NCF_API = Api(
    lambda user_id: Request(RECOMMEND_PATH, {"user": user_id, "k": K}),
    lambda body: [entry["item"] for entry in body["items"]],
)


class Server(NamedTuple):
    process: psutil.Popen
    port: int
    startup_seconds: float

    def measure_pss_megabytes(self) -> float:
        """Return the memory of all processes, in which a shared page counts once."""
        time.sleep(SETTLE_SECONDS)
        processes = [self.process, *self.process.children(recursive=True)]
        return sum(process.memory_full_info().pss for process in processes) / 1e6


def wait_until(condition: Callable[[], bool], description: str) -> None:
    deadline = time.monotonic() + WAIT_TIMEOUT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(f"Timed out after {WAIT_TIMEOUT_SECONDS} s waiting for {description}.")
        time.sleep(POLL_SECONDS)


def find_free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def start_server(
    command: Sequence[object], port: int, probe: Request, variables: Mapping[str, str]
) -> Iterator[Server]:
    """Run `command` with the environment `variables`, and yield once `probe` gets a 200."""
    arguments = list(map(str, command))
    with TemporaryFile("w+") as log:

        def is_ready() -> bool:
            if process.poll() is not None:
                log.seek(0)
                sys.exit(f"{arguments} exited:\n{log.read()}")
            with suppress(ConnectionError, TimeoutError):
                send_request(port, probe)
                return True
            return False

        start_time = time.perf_counter()
        environment = {**os.environ, **variables}
        process = psutil.Popen(arguments, env=environment, stdout=log, stderr=STDOUT)
        try:
            wait_until(is_ready, f"{arguments} to be ready")
            yield Server(process, port, time.perf_counter() - start_time)
        finally:
            with suppress(psutil.NoSuchProcess):
                process.terminate()
            process.wait()


@contextmanager
def start_ncf(export_directory: Path, worker_count: int) -> Iterator[Server]:
    port = find_free_port()
    command = [sys.executable, "-m", "ncf", "serve", export_directory]
    command += ["--port", port, "--workers", worker_count]
    with start_server(command, port, Request("/healthz"), {}) as server:
        yield server
