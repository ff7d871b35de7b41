"""Send requests to a server on loopback: one at a time, or as a load from wrk."""

import json
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

HOST = "127.0.0.1"
WRK_SCRIPT = Path(__file__).with_name("load.lua")
TIMEOUT_SECONDS = 10
CONNECTION_COUNT = 16


class Request(NamedTuple):
    path: str
    body: dict | None = None  # None makes it a GET request

    def encode_body(self) -> str:
        return "" if self.body is None else json.dumps(self.body)


@dataclass(frozen=True)
class LoadResult:
    seconds: float
    response_count: int
    socket_error_count: int  # refused or dropped connections, and timeouts
    late_count: int  # requests sent after their scheduled time, because no connection was idle
    p50_milliseconds: float
    p99_milliseconds: float
    max_milliseconds: float
    bodies: list[dict]  # of the responses with status 200

    @property
    def requests_per_second(self) -> float:
        return self.response_count / self.seconds

    @property
    def failure_count(self) -> int:
        return self.socket_error_count + self.response_count - len(self.bodies)


@dataclass(frozen=True)
class RunningLoad:
    process: subprocess.Popen
    responses_file: Path

    def stop(self) -> LoadResult:
        self.process.send_signal(signal.SIGINT)
        return self.wait()

    def wait(self) -> LoadResult:
        output, _ = self.process.communicate()
        if self.process.returncode:
            raise RuntimeError(f"wrk failed: {output}")
        bodies = []
        with self.responses_file.open(encoding="utf-8") as lines:
            for line in lines:
                status, body = line.split("\t", 1)
                if int(status) == HTTPStatus.OK:
                    bodies.append(json.loads(body))
        return LoadResult(**json.loads(output.splitlines()[-1]), bodies=bodies)


def send_request(port: int, request: Request) -> dict:
    """Return the JSON response on a new connection. Raise ConnectionError unless it is a 200."""
    with closing(HTTPConnection(HOST, port, timeout=TIMEOUT_SECONDS)) as connection:
        method = "GET" if request.body is None else "POST"
        headers = {"Content-Type": "application/json"}
        connection.request(method, request.path, request.encode_body() or None, headers)
        response = connection.getresponse()
        body = response.read()
    if response.status != HTTPStatus.OK:
        raise ConnectionError(f"{request.path} gave status {response.status}: {body!r}")
    return json.loads(body)


@contextmanager
def start_load(
    port: int,
    requests: Sequence[Request],
    seconds: int,
    connection_count: int = CONNECTION_COUNT,
    requests_per_second: float = 0,
) -> Iterator[RunningLoad]:
    """Yield a wrk process that cycles through `requests` on keep-alive connections.

    With `requests_per_second` 0, each connection sends a request as soon as it has a response.
    """
    with TemporaryDirectory() as directory:
        requests_file = Path(directory, "requests.tsv")
        responses_file = Path(directory, "responses.tsv")
        requests_file.write_text(
            "".join(f"{request.path}\t{request.encode_body()}\n" for request in requests)
        )
        command = [
            "wrk",
            "--threads=1",
            f"--connections={connection_count}",
            f"--duration={seconds}",
            f"--timeout={TIMEOUT_SECONDS}",
            f"--script={WRK_SCRIPT}",
            f"http://{HOST}:{port}",
            *map(str, (requests_file, responses_file, requests_per_second)),
        ]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                yield RunningLoad(process, responses_file)
            finally:
                process.kill()
