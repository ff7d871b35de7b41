"""Load the model again when its files change, and report each failure once."""

import logging
from collections.abc import Callable, Hashable
from math import inf
from time import monotonic, time
from typing import NamedTuple

from ncf.core.errors import UserError
from ncf.serving.http.gateway import format_redacted_traceback
from ncf.serving.http.metrics import SharedMetrics, SupervisorValue
from ncf.serving.service import ListService

# A copy can finish, or memory become free, without a change of the stamp.
MIN_RETRY_SECONDS = 1.0
MAX_RETRY_SECONDS = 60.0

logger = logging.getLogger(__name__)


class LoadedModel(NamedTuple):
    service: ListService
    warnings: list[str]


class ModelSource(NamedTuple):
    load_model: Callable[[], LoadedModel]
    get_stamp: Callable[[], Hashable]  # changes with the files that `load_model` reads


class Reloader:
    def __init__(self, source: ModelSource, metrics: SharedMetrics) -> None:
        self._source = source
        self._values = metrics.supervisor_values
        self._attempted_stamp = source.get_stamp()
        self._polled_stamp = self._attempted_stamp
        self._retry_time = inf
        self._retry_seconds = MIN_RETRY_SECONDS
        self._reported_failure: str | None = None

    def load_first(self) -> ListService:
        """Return the warm service. Errors propagate, since there is no model to fall back on."""
        return self._accept_model(self._load_warm_model())

    def poll(self) -> ListService | None:
        """Return a warm service if the files changed, have not since the last poll, and load."""
        stamp = self._source.get_stamp()
        if stamp != self._polled_stamp:
            self._polled_stamp = stamp
            return None
        if stamp != self._attempted_stamp:
            self._retry_seconds = MIN_RETRY_SECONDS
        elif monotonic() < self._retry_time:
            return None

        self._attempted_stamp = stamp
        try:
            model = self._load_warm_model()
        except Exception as error:
            self._schedule_retry()
            if self._source.get_stamp() == stamp:
                self._report_failure(error)
            return None
        if self._source.get_stamp() != stamp:  # a catalog file may have been read half-written
            self._schedule_retry()
            return None
        self._values[SupervisorValue.RELOAD_COUNT] += 1
        return self._accept_model(model)

    def _load_warm_model(self) -> LoadedModel:
        model = self._source.load_model()
        model.service.warm_up()
        return model

    def _accept_model(self, model: LoadedModel) -> ListService:
        for warning in model.warnings:
            logger.warning("%s", warning)
        self._retry_time = inf
        self._reported_failure = None
        self._values[SupervisorValue.IS_RELOAD_FAILING] = 0
        self._values[SupervisorValue.LOAD_TIMESTAMP] = time()
        return model.service

    def _schedule_retry(self) -> None:
        self._retry_time = monotonic() + self._retry_seconds
        self._retry_seconds = min(2 * self._retry_seconds, MAX_RETRY_SECONDS)

    def _report_failure(self, error: Exception) -> None:
        if isinstance(error, UserError | OSError):
            reason = str(error)
        elif isinstance(error, MemoryError):
            reason = "There is not enough memory for both models."
        else:
            reason = f"Unexpected error:\n{format_redacted_traceback(error)}"
        if reason != self._reported_failure:
            self._reported_failure = reason
            self._values[SupervisorValue.RELOAD_FAILURE_COUNT] += 1
            self._values[SupervisorValue.IS_RELOAD_FAILING] = 1
            logger.error("Reload failed, so the previous model is still served. %s", reason)
