"""Measure the blend's latency with fresh events and a filter, and the time to start."""

from statistics import median

from tabulate import tabulate

from benchmarks.http_serving.servers import start_ncf
from benchmarks.http_serving.workload import WARM_UP_SECONDS, Workload, run_ncf_load

OPEN_LOOP_CONNECTION_COUNT = 128  # enough that one is always idle
START_COUNT = 5


def measure_latency(workload: Workload) -> None:
    """Print the blend's peak load, and its latency at a fixed rate of half that."""
    requests = workload.filtered_requests
    with start_ncf(workload.blend_directory, workload.worker_count) as server:
        run_ncf_load(server.port, requests[-1000:], WARM_UP_SECONDS)
        peak = run_ncf_load(server.port, requests, workload.seconds)
        half = run_ncf_load(
            server.port,
            requests[::-1],
            3 * workload.seconds,  # a percentile needs more samples than a mean
            connection_count=OPEN_LOOP_CONNECTION_COUNT,
            requests_per_second=round(peak.requests_per_second / 2),
        )
    rows = [
        [
            name,
            result.response_count,
            result.requests_per_second,
            result.p50_milliseconds,
            result.p99_milliseconds,
            result.max_milliseconds,
        ]
        for name, result in {"Peak, closed loop": peak, "Half, open loop": half}.items()
    ]
    headers = ["Load", "Requests", "Requests/s", "p50 (ms)", "p99 (ms)", "Max (ms)"]
    print(tabulate(rows, headers, "github", floatfmt=".1f"))
    print(f"\nRequests that waited for an idle connection in the open loop: {half.late_count}")


def measure_startup(workload: Workload) -> None:
    """Print the time from starting the process to the first 200 from /healthz."""
    rows = []
    for export_directory in (workload.als_directory, workload.blend_directory):
        durations = []
        for _ in range(1 + START_COUNT):
            with start_ncf(export_directory, workload.worker_count) as server:
                durations.append(server.startup_seconds)
        del durations[0]  # the first start fills the kernel cache
        rows.append([export_directory.name, median(durations), min(durations), max(durations)])
    print(tabulate(rows, ["Model", "Median (s)", "Min (s)", "Max (s)"], "github", floatfmt=".2f"))
