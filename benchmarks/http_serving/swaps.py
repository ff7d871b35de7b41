"""Publish one export after another under load, and count the failed and mixed responses."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

from tabulate import tabulate

from benchmarks.http_serving.load import Request, send_request, start_load
from benchmarks.http_serving.servers import NCF_API, Server, start_ncf, wait_until
from benchmarks.http_serving.workload import Workload
from ncf.artifacts.publication import open_publication
from ncf.serving.service import ListService
from ncf.serving.storage import read_recommender

SWAP_COUNT = 20
USER_COUNT = 200
CONFIRMATION_COUNT = 10  # responses in a row from the new version, since workers may lag
MAX_LOAD_SECONDS = 3600  # the load is stopped after the last swap


class Release(NamedTuple):
    export_directory: Path
    version: str
    lists: set[tuple[str, ...]]  # the item ids for each of `list_requests`


class PublishedServer(NamedTuple):
    server: Server
    directory: Path

    def swap(self, release: Release, probe: Request) -> float:
        """Publish `release`, and return the seconds from then until it is served."""
        publish_export(release.export_directory, self.directory)
        start_time = time.perf_counter()

        def is_served() -> bool:
            responses = (send_request(self.server.port, probe) for _ in range(CONFIRMATION_COUNT))
            return all(response["model"] == release.version for response in responses)

        wait_until(is_served, f"version {release.version}")
        return time.perf_counter() - start_time


def publish_export(export_directory: Path, directory: Path) -> None:
    """Switch `directory` as `ncf publish` does, without its checks, which need a project."""
    files = (
        (path.relative_to(export_directory).as_posix(), path.read_bytes())
        for path in export_directory.rglob("*")
        if path.is_file()
    )
    with open_publication(directory) as publication:
        publication.add_version(files)


def list_requests(workload: Workload) -> list[Request]:
    return list(map(NCF_API.build_request, workload.user_ids[:USER_COUNT]))


def read_release(export_directory: Path, requests: list[Request]) -> Release:
    """Return an export's version and expected lists, computed without the server."""
    service = ListService(read_recommender(export_directory))
    results = [service.recommend(**(request.body or {})) for request in requests]
    lists = {tuple(entry["item"] for entry in result.items) for result in results}
    return Release(export_directory, service.info["version"], lists)


@contextmanager
def serve_published(export_directory: Path, worker_count: int) -> Iterator[PublishedServer]:
    with TemporaryDirectory() as parent_directory:
        directory = Path(parent_directory, "published")
        publish_export(export_directory, directory)
        with start_ncf(directory, worker_count) as server:
            yield PublishedServer(server, directory)


def measure_swaps(workload: Workload) -> None:
    """Swap between ALS and the blend. A response is mixed if its version has no such list."""
    requests = list_requests(workload)
    als = read_release(workload.als_directory, requests)
    blend = read_release(workload.blend_directory, requests)
    with (
        serve_published(blend.export_directory, workload.worker_count) as published,
        start_load(published.server.port, requests, MAX_LOAD_SECONDS) as load,
    ):
        releases = islice(cycle([als, blend]), SWAP_COUNT)
        durations = [published.swap(release, requests[0]) for release in releases]
        time.sleep(1)  # the load continues while the last old version shuts down
        result = load.stop()
    expected_lists = {als.version: als.lists, blend.version: blend.lists}
    mixed_count = sum(
        tuple(NCF_API.get_item_ids(body)) not in expected_lists.get(body["model"], ())
        for body in result.bodies
    )
    rows = [
        ("Swaps", len(durations)),
        ("Responses", result.response_count),
        ("Responses from ALS", sum(body["model"] == als.version for body in result.bodies)),
        ("Failed: status other than 200", result.response_count - len(result.bodies)),
        ("Failed: dropped connection or timeout", result.socket_error_count),
        ("Mixed", mixed_count),
        ("Lists that both versions give", len(als.lists & blend.lists)),
        ("Slowest response (ms)", round(result.max_milliseconds)),
        ("From published to served, median (ms)", round(1000 * median(durations))),
    ]
    print(tabulate(rows, ["Measure", "Value"], "github"))
