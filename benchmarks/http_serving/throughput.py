"""Compare the requests per second for known users with Cornac's and Recotem's servers."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from tabulate import tabulate

from benchmarks.http_serving.load import CONNECTION_COUNT, send_request, start_load
from benchmarks.http_serving.peers import CORNAC_API, RECOTEM_API, Peers
from benchmarks.http_serving.servers import NCF_API, Api, Server, start_ncf
from benchmarks.http_serving.workload import CORE_COUNT, WARM_UP_SECONDS, Workload

COMPARED_USER_COUNT = 100
MIN_AGREEMENT = 0.95  # each library rounds differently, which can reorder nearly equal scores


class Setup(NamedTuple):
    server_name: str
    description: str
    api: Api
    start: Callable[[], AbstractContextManager[Server]]
    replica_count: int = 1


def list_setups(workload: Workload, peers: Peers) -> list[Setup]:
    """Return the setups to compare. The first is ncf's, which gives the expected lists."""
    setups = []
    for worker_count in sorted({1, CORE_COUNT}):
        start = partial(start_ncf, workload.als_directory, worker_count)
        setups.append(Setup("ncf", f"workers={worker_count}", NCF_API, start))
    # Cornac's docs advise 2 x cores + 1 workers, and a worker for each core may be faster.
    for worker_count in (2 * CORE_COUNT + 1, CORE_COUNT):
        start = partial(peers.start_cornac, worker_count, 1)
        setups.append(Setup("Cornac", f"workers={worker_count}, threads=1", CORNAC_API, start))
    # Recotem's docs scale by replicas. wrk spreads the load, so no proxy takes CPU time.
    for replica_count, thread_count in ((1, CORE_COUNT), (CORE_COUNT, 1)):
        description = f"replicas={replica_count}, threads={thread_count}"
        start = partial(peers.start_recotem, thread_count)
        setups.append(Setup("Recotem", description, RECOTEM_API, start, replica_count))
    return setups


def measure_requests_per_second(
    api: Api, ports: list[int], user_ids: list[str], seconds: int
) -> float:
    """Return the total rate of the replicas on `ports`, which share the connections evenly."""
    requests = list(map(api.build_request, user_ids))
    connection_count = max(1, CONNECTION_COUNT // len(ports))
    shards = [requests[index :: len(ports)] for index in range(len(ports))]
    with ExitStack() as stack:
        loads = [
            stack.enter_context(start_load(port, shard, seconds, connection_count))
            for port, shard in zip(ports, shards, strict=True)
        ]
        results = [load.wait() for load in loads]
    for result in results:
        api.validate_result(result)
    return sum(result.requests_per_second for result in results)


def measure_setup(workload: Workload, setup: Setup) -> tuple[float, list[list[str]]]:
    """Return the requests per second, and the lists of COMPARED_USER_COUNT users."""
    with ExitStack() as stack:
        ports = [stack.enter_context(setup.start()).port for _ in range(setup.replica_count)]
        requests = map(setup.api.build_request, workload.user_ids[:COMPARED_USER_COUNT])
        lists = [setup.api.get_item_ids(send_request(ports[0], request)) for request in requests]
        measure = partial(measure_requests_per_second, setup.api, ports, workload.user_ids)
        measure(WARM_UP_SECONDS)
        return measure(workload.seconds), lists


def compare_throughput(workload: Workload, peer_python: str) -> None:
    with TemporaryDirectory() as model_directory:
        peers = Peers(workload.als_directory, Path(model_directory), peer_python)
        setups = list_setups(workload, peers)
        measurements = [measure_setup(workload, setup) for setup in setups]
    _, expected_lists = measurements[0]
    rows = []
    best_rates: dict[str, float] = {}
    for setup, (rate, lists) in zip(setups, measurements, strict=True):
        match_count = sum(map(list.__eq__, lists, expected_lists))
        if match_count < MIN_AGREEMENT * len(lists):
            sys.exit(f"Only {match_count} of {setup.server_name}'s {len(lists)} lists are ncf's.")
        rows.append([setup.server_name, setup.description, rate, f"{match_count}/{len(lists)}"])
        best_rates[setup.server_name] = max(rate, best_rates.get(setup.server_name, 0))
    headers = ["Server", "Setup", "Requests/s", "Lists equal to ncf's"]
    print(tabulate(rows, headers, "github", floatfmt=".0f"))
    ratio = best_rates.pop("ncf") / max(best_rates.values())
    print(f"\nncf's best setup against the faster peer's: {ratio:.2f}x")
