"""A small shop's export, and two ways to serve it: in process, and as `ncf serve`."""

import asyncio
import json
import os
import queue
import re
import subprocess
import sys
import time
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import cache
from http.client import HTTPConnection
from threading import Thread

import httpx
import psutil
import pyarrow as pa

from ncf.serving.http.access import build_access_policy
from ncf.serving.http.app import create_app
from ncf.serving.http.gateway import Gateway
from ncf.serving.http.metrics import SharedMetrics
from ncf.serving.service import ListService
from ncf.serving.storage import write_recommender
from tests.project import ROOT
from tests.serving.recommenders import fit_recommender

TIMEOUT_SECONDS = 120  # a start with an empty kernel cache compiles
CONDITION_TIMEOUT_SECONDS = 30


def get_category(item_id):
    return ["<i>garden</i>", "kitchen", "toys"][int(item_id) % 3]


@cache
def build_shop(title_prefix="Item"):
    """Return a recommender whose item N has the title `title_prefix N` and the price N."""
    recommender = fit_recommender("item_knn")
    item_ids = recommender.items["id"].to_pylist()
    titles = pa.array([f"{title_prefix} {item_id}" for item_id in item_ids])
    title_index = recommender.items.column_names.index("title")
    columns = {"column:category": list(map(get_category, item_ids)), "column:price": item_ids}
    return replace(
        recommender,
        items=recommender.items.set_column(title_index, "title", titles),
        catalog=pa.table(columns),
    )


def publish_shop(link, title_prefix):
    """Write a new export beside the symlink `link`, and point the symlink at it."""
    directory = link.with_name(f"export-{time.monotonic_ns()}")
    directory.mkdir()
    write_recommender(build_shop(title_prefix), {}, directory)
    replace_symlink(link, directory)


def replace_symlink(link, target):
    temporary_link = link.with_name("next")
    temporary_link.symlink_to(target)
    temporary_link.replace(link)


def create_gateway(service=None, api_key=None):
    metrics = SharedMetrics(1)
    policy = build_access_policy("127.0.0.1", "127.0.0.1", api_key, no_auth=False)
    return Gateway(create_app(service or ListService(build_shop()), metrics), policy, metrics)


@contextmanager
def open_client(service=None, api_key=None):
    """Yield a synchronous client of an in-process server."""
    asgi_transport = httpx.ASGITransport(create_gateway(service, api_key))

    async def call_app(request):
        response = await asgi_transport.handle_async_request(request)
        content = await response.aread()
        return httpx.Response(response.status_code, headers=response.headers, content=content)

    with asyncio.Runner() as runner:
        transport = httpx.MockTransport(lambda request: runner.run(call_app(request)))
        yield httpx.Client(transport=transport, base_url="http://localhost:8000")


def wait_until(condition):
    deadline = time.monotonic() + CONDITION_TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def send_request(connection, path, body=None):
    """Return the status and the content. Unlike httpx, this never hides a closed connection."""
    connection.request("GET" if body is None else "POST", path, body and json.dumps(body).encode())
    response = connection.getresponse()
    return response.status, response.read()


class ServerProcess:
    """`ncf serve` on a free loopback port."""

    def __init__(self, *arguments, api_key=None):
        environment = {name: value for name, value in os.environ.items() if name != "NCF_API_KEY"}
        self.process = subprocess.Popen(
            [sys.executable, "-m", "ncf", "serve", *arguments, "--port", "0"],
            cwd=ROOT,
            env=environment | ({"NCF_API_KEY": api_key} if api_key else {}),
            stderr=subprocess.PIPE,
            text=True,
        )
        self.log_lines = []
        self._unread_lines = queue.Queue()
        Thread(target=self._read_log, daemon=True).start()

    def __enter__(self):
        try:
            self.url = re.search(r"http://\S+", self.wait_for_log("Serving"))[0]
        except BaseException:
            self.__exit__()
            raise
        self.port = int(self.url.rpartition(":")[2])
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait(TIMEOUT_SECONDS)

    def wait_for_log(self, text):
        """Return the next line of the log that contains `text`."""
        while (line := self._unread_lines.get(timeout=TIMEOUT_SECONDS)) is not None:
            if text in line:
                return line
        raise AssertionError(f"The server exited:\n{''.join(self.log_lines)}")

    def connect(self):
        return closing(HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT_SECONDS))

    def request(self, path, body=None):
        with self.connect() as connection:
            return send_request(connection, path, body)

    def list_workers(self):
        return list(filter(is_running, psutil.Process(self.process.pid).children()))

    def _read_log(self):
        with self.process.stderr as lines:
            for line in lines:
                self.log_lines.append(line)
                self._unread_lines.put(line)
        self._unread_lines.put(None)


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False
