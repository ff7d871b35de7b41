"""Measure the server's memory over many requests, and with several workers."""

from tabulate import tabulate

from benchmarks.http_serving.servers import NCF_API, start_ncf
from benchmarks.http_serving.swaps import read_release, serve_published
from benchmarks.http_serving.workload import Workload, run_ncf_load
from ncf.artifacts.export_files import WEIGHTS_FILE

FILTERED_REQUEST_PERIOD = 10
SAMPLE_COUNT = 10
WORKER_COUNTS = [1, 4]


def measure_memory_growth(workload: Workload, request_count: int) -> None:
    """Print the PSS as ALS serves known users. Some requests have fresh events and a filter."""
    requests = list(map(NCF_API.build_request, workload.user_ids))
    requests[::FILTERED_REQUEST_PERIOD] = workload.filtered_requests[::FILTERED_REQUEST_PERIOD]
    response_count = 0
    with start_ncf(workload.als_directory, workload.worker_count) as server:
        rows = [(response_count, server.measure_pss_megabytes())]
        while response_count < request_count:
            offset = response_count % len(requests)
            rotated_requests = requests[offset:] + requests[:offset]
            result = run_ncf_load(server.port, rotated_requests, workload.seconds)
            response_count += result.response_count
            if response_count * SAMPLE_COUNT >= len(rows) * request_count:
                rows.append((response_count, server.measure_pss_megabytes()))
    print(tabulate(rows, ["Requests", "PSS (MB)"], "github", floatfmt=".1f"))


def measure_worker_memory(workload: Workload) -> None:
    """Print the blend's PSS when ready, after a load, and after a swap to ALS and back."""
    requests = workload.filtered_requests
    als = read_release(workload.als_directory, [])
    blend = read_release(workload.blend_directory, [])
    seconds = max(1, workload.seconds // 2)
    rows = []
    for worker_count in WORKER_COUNTS:
        with serve_published(blend.export_directory, worker_count) as published:
            server = published.server
            ready_megabytes = server.measure_pss_megabytes()
            run_ncf_load(server.port, requests, seconds)
            loaded_megabytes = server.measure_pss_megabytes()
            published.swap(als, requests[0])
            published.swap(blend, requests[0])
            run_ncf_load(server.port, requests, seconds)
            rows.append(
                [worker_count, ready_megabytes, loaded_megabytes, server.measure_pss_megabytes()]
            )
    headers = ["Workers", "PSS when ready (MB)", "After a load", "After two swaps and a load"]
    print(tabulate(rows, headers, "github", floatfmt=".0f"))
    weights_megabytes = (blend.export_directory / WEIGHTS_FILE).stat().st_size / 1e6
    print(f"\nThe weights take {weights_megabytes:.0f} MB.")
