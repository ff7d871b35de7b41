"""`ncf serve` as a process: swaps under load, signals, and start-up errors."""

import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPResponse
from threading import Event

import pytest

from tests.project import ROOT
from tests.serving.http.servers import (
    TIMEOUT_SECONDS,
    ServerProcess,
    is_running,
    publish_shop,
    replace_symlink,
    send_request,
    wait_until,
)

pytestmark = pytest.mark.slow


@pytest.fixture
def export(tmp_path):
    publish_shop(tmp_path / "live", "v0")
    return tmp_path / "live"


def generate_load(server, should_stop):
    """Return (version, title prefixes) for each response on a keep-alive connection."""
    results = []
    with server.connect() as connection:
        while not should_stop.is_set():
            status, content = send_request(connection, "/v1/recommend", {"user": "alice"})
            assert status == 200
            response = json.loads(content)
            prefixes = {item["title"].split()[0] for item in response["items"]}
            results.append((response["model"], *prefixes))
    return results


def send_raw_request(server, content):
    with socket.create_connection(("127.0.0.1", server.port), TIMEOUT_SECONDS) as connection:
        connection.sendall(content)
        return read_response(connection)


def read_response(connection):
    with HTTPResponse(connection) as response:
        response.begin()
        return response.status, json.loads(response.read())


def is_refusing_connections(server):
    with socket.socket() as connection:
        return connection.connect_ex(("127.0.0.1", server.port)) != 0


@pytest.mark.parametrize("has_uvloop", [True, False])
def test_swaps_under_load_and_worker_supervision(export, tmp_path, monkeypatch, has_uvloop):
    if not has_uvloop:  # as in a light install
        (tmp_path / "uvloop.py").write_text("raise ImportError")
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    should_stop = Event()
    with ServerProcess(export, "--workers", "2") as server, ThreadPoolExecutor() as pool:
        futures = [pool.submit(generate_load, server, should_stop) for _ in range(3)]
        try:
            replace_symlink(export, tmp_path)  # a directory that is no export
            server.wait_for_log("Reload failed")
            assert b"ncf_reload_failing 1.0" in server.request("/metrics")[1]
            for prefix in ("v1", "v2", "v3"):
                publish_shop(export, prefix)
                server.wait_for_log("Reloaded")
                wait_until(lambda: len(server.list_workers()) == 2)
        finally:
            should_stop.set()
        results = [result for future in futures for result in future.result()]
        # Each version has the titles of one export.
        assert sorted(prefixes for _, *prefixes in set(results)) == [["v0"], ["v1"], ["v2"], ["v3"]]

        server.list_workers()[0].kill()
        server.wait_for_log("exited with code -9")
        wait_until(lambda: len(server.list_workers()) == 2)
        metrics_lines = server.request("/metrics")[1].decode().splitlines()
        assert {
            f'ncf_requests_total{{endpoint="/v1/recommend",status="200"}} {len(results)}.0',
            f'ncf_request_duration_seconds_count{{endpoint="/v1/recommend"}} {len(results)}.0',
            'ncf_reloads_total{result="success"} 3.0',
            'ncf_reloads_total{result="failure"} 1.0',
            "ncf_reload_failing 0.0",
            "ncf_worker_restarts_total 1.0",
        } <= set(metrics_lines)

        workers = server.list_workers()
        server.process.kill()
        wait_until(lambda: not any(map(is_running, workers)))
    assert "alice" not in "".join(server.log_lines)


def test_invalid_http_gets_json_and_sigterm_finishes_an_open_request(export):
    with ServerProcess(export) as server:
        status, content = send_raw_request(server, b"not http\r\n\r\n")
        assert (status, list(content)) == (400, ["error"])
        status, content = send_raw_request(
            server, b"GET / HTTP/1.1\r\nCookie: ".ljust(65_537, b"x")
        )
        assert (status, list(content)) == (431, ["error"])

        with socket.create_connection(("127.0.0.1", server.port), TIMEOUT_SECONDS) as connection:
            connection.sendall(
                b"POST /v1/recommend HTTP/1.1\r\nHost: localhost\r\nContent-Length: 8\r\n"
                b"Expect: 100-continue\r\n\r\n"
            )
            assert connection.recv(100).startswith(b"HTTP/1.1 100")
            server.process.terminate()
            wait_until(lambda: is_refusing_connections(server))
            with pytest.raises(subprocess.TimeoutExpired):
                server.process.wait(1)  # longer than idle connections are kept
            connection.sendall(b'{"k": 3}')
            status, content = read_response(connection)
        assert (status, len(content["items"])) == (200, 3)
        assert server.process.wait(TIMEOUT_SECONDS) == 0
    assert len(server.log_lines) == 1


def run_failing_server(*arguments):
    command = [sys.executable, "-m", "ncf", "serve", *arguments]
    result = subprocess.run(
        command, cwd=ROOT, capture_output=True, text=True, check=False, timeout=TIMEOUT_SECONDS
    )
    assert result.returncode == 1
    (message,) = result.stderr.splitlines()
    return message


def test_port_in_use_gives_one_message(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as occupant:
        message = run_failing_server(tmp_path, "--port", str(occupant.getsockname()[1]))
    assert "choose another --port" in message


def test_directory_without_an_export_gives_one_message(tmp_path):
    assert "model.json" in run_failing_server(tmp_path, "--port", "0")
