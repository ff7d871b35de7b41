"""The one definition of the best model, for both the report and the default model to serve."""

from collections.abc import Iterable

from ncf.models import get_capabilities
from ncf.results import keys
from ncf.results.metric_types import SplitDetails


def collect_metric_means(
    split_details: SplitDetails, ranking: str, metric: str
) -> dict[str, float]:
    """Return the mean of `metric` for each model that supports it."""
    return {
        model: model_details[ranking][metric][keys.MEAN]
        for model, model_details in split_details.items()
        if metric in model_details.get(ranking, ())
    }


def sort_by_simplicity(model_names: Iterable[str]) -> list[str]:
    """Return the names with the simplest model first. Equally simple models keep their order."""
    return sorted(model_names, key=lambda name: get_capabilities(name).complexity_rank)


def rank_models(split_details: SplitDetails, metric: str, ranking: str = "full") -> list[str]:
    """Return the model names by descending `metric` in `ranking`. Ties go to the simpler model.

    Models that do not support `metric` are omitted.
    """
    means = collect_metric_means(split_details, ranking, metric)
    return sorted(sort_by_simplicity(means), key=lambda name: means[name], reverse=True)
