"""Prometheus metrics in anonymous shared memory, which forked workers inherit.

prometheus_client's own multiprocess mode needs a writable directory. Here each worker writes only
to its own slot, so no lock is needed. A later worker adds to the counts that it finds in its slot,
so the totals never decrease.
"""

import mmap
from bisect import bisect_left
from collections.abc import Iterator
from enum import IntEnum

import numpy as np
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)

# Labels come only from this list, so a caller's text never reaches one.
ENDPOINTS = (
    *("/v1/recommend", "/v1/similar", "/v1/model", "/v1/items", "/v1/columns", "/v1/users"),
    *("/healthz", "/metrics", "/openapi.json", "/", "other"),
)
ENDPOINT_INDICES = {path: index for index, path in enumerate(ENDPOINTS)}
BUCKET_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0)

# The row of one endpoint in one slot: a count for each status code, then the histogram.
BUCKET_OFFSET = 600
SUM_OFFSET = BUCKET_OFFSET + len(BUCKET_SECONDS) + 1
ROW_LENGTH = SUM_OFFSET + 1


class SupervisorValue(IntEnum):
    RELOAD_COUNT = 0
    RELOAD_FAILURE_COUNT = 1
    IS_RELOAD_FAILING = 2
    WORKER_RESTART_COUNT = 3
    LOAD_TIMESTAMP = 4


class SharedMetrics:
    def __init__(self, slot_count: int) -> None:
        self.slot_count = slot_count
        self.slot_index = 0  # each worker sets its own, after the fork
        self.supervisor_values = np.asarray(_allocate_shared_floats(len(SupervisorValue)))
        self._rows = _allocate_shared_floats(slot_count * len(ENDPOINTS) * ROW_LENGTH)

    def record_request(self, path: str, status_code: int, seconds: float) -> None:
        """Count a request. Call it only from the worker's event loop."""
        endpoint_index = ENDPOINT_INDICES.get(path, len(ENDPOINTS) - 1)
        offset = (self.slot_index * len(ENDPOINTS) + endpoint_index) * ROW_LENGTH
        self._rows[offset + status_code] += 1
        self._rows[offset + BUCKET_OFFSET + bisect_left(BUCKET_SECONDS, seconds)] += 1
        self._rows[offset + SUM_OFFSET] += seconds

    def collect(self) -> Iterator[Metric]:
        """Yield the totals over all workers, as a prometheus_client collector does."""
        yield from self._collect_requests()
        yield from self._collect_supervisor_values()

    def _collect_requests(self) -> Iterator[Metric]:
        requests = CounterMetricFamily(
            "ncf_requests", "Answered requests.", labels=["endpoint", "status"]
        )
        durations = HistogramMetricFamily(
            "ncf_request_duration_seconds", "Time to answer a request.", labels=["endpoint"]
        )
        bounds = [*map(str, BUCKET_SECONDS), "+Inf"]
        totals = np.asarray(self._rows).reshape(-1, len(ENDPOINTS), ROW_LENGTH).sum(axis=0)
        for endpoint, row in zip(ENDPOINTS, totals, strict=True):
            for status_code in np.flatnonzero(row[:BUCKET_OFFSET]):
                requests.add_metric([endpoint, str(status_code)], row[status_code])
            counts = np.cumsum(row[BUCKET_OFFSET:SUM_OFFSET])
            if counts[-1]:
                buckets = list(zip(bounds, counts, strict=True))
                durations.add_metric([endpoint], buckets, row[SUM_OFFSET])
        yield requests
        yield durations

    def _collect_supervisor_values(self) -> Iterator[Metric]:
        values = self.supervisor_values
        reloads = CounterMetricFamily("ncf_reloads", "Reloads of the model.", labels=["result"])
        reloads.add_metric(["success"], values[SupervisorValue.RELOAD_COUNT])
        reloads.add_metric(["failure"], values[SupervisorValue.RELOAD_FAILURE_COUNT])
        yield reloads
        yield GaugeMetricFamily(
            "ncf_reload_failing",
            "1 while the files on disk cannot be loaded.",
            values[SupervisorValue.IS_RELOAD_FAILING],
        )
        yield GaugeMetricFamily(
            "ncf_model_load_timestamp_seconds",
            "When the model was loaded.",
            values[SupervisorValue.LOAD_TIMESTAMP],
        )
        yield CounterMetricFamily(
            "ncf_worker_restarts",
            "Workers that exited unexpectedly.",
            values[SupervisorValue.WORKER_RESTART_COUNT],
        )


def _allocate_shared_floats(count: int) -> "memoryview[float]":
    return memoryview(mmap.mmap(-1, 8 * count)).cast("d")
