"""The results of one commit, experiment or workspace."""

from typing import NamedTuple

import pyarrow as pa

from ncf.core.settings import Params
from ncf.protocol.metrics import METRICS
from ncf.results.metric_types import MetricMeans, MetricName


class Revision(NamedTuple):
    name: str
    metric_means: MetricMeans
    ranks: dict[str, list[pa.Table]]  # by model, with one table for each seed
    stale_stages: list[str]  # those that were out of date when it was committed
    seeds: dict[str, list[int]]  # by model
    params: Params

    def list_per_user_metrics(self, *models: str) -> list[MetricName]:
        """Return the stored metrics of `models`, or of all, that the ranks give for each user."""
        names = []
        for model in models or self.metric_means:
            for ranking, means in self.metric_means[model].items():
                names += [MetricName(ranking, metric) for metric in means]
        return [name for name in dict.fromkeys(names) if name.metric.partition("@")[0] in METRICS]
