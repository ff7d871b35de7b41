"""Rank a run's models, select the best model and the baseline, and compare the others to them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

from ncf.results.comparison import Comparison, ResultPair, compare_results
from ncf.results.metric_types import Details, MetricName, RunsByModel
from ncf.results.model_ranking import collect_metric_means, rank_models
from ncf.results.rankings import CATALOG_RANKINGS, MAIN_RANKINGS


class Selection(NamedTuple):
    best_model: str
    baseline: str | None  # the best of the baselines


@dataclass(frozen=True)
class Leaderboard:
    models: list[str]  # best first, on test
    test_means: dict[str, dict[str, float]]  # by ranking and model
    rankings: list[str]  # those in which some model supports the metric
    selections: dict[str, Selection]  # for each of those that is in CATALOG_RANKINGS
    selection_split: str  # the split that made `selections`
    # The rest are on test. This one compares each model to the baseline, by model and ranking.
    baseline_comparisons: dict[tuple[str, str], Comparison]
    # The best model against the baseline and each external model, by their name, in full ranking.
    best_model_comparisons: dict[str, Comparison]
    disagreements: list[tuple[str, str]]  # the first leads when sampled, and the second in full

    @property
    def best_model(self) -> str | None:
        return self.selections["full"].best_model if "full" in self.selections else None

    @property
    def baseline(self) -> str | None:
        return self.get_baseline("full")

    def sort_models(self, ranking: str) -> list[str]:
        """Return the models with the best on test first. The sampled ranking keeps full's order."""
        return _sort_models(self.models, self.test_means[_get_selecting_ranking(ranking)])

    def get_baseline(self, ranking: str) -> str | None:
        return _get_baseline(self.selections, ranking)


def build_leaderboard(
    details: Details,
    runs_by_split: Mapping[str, RunsByModel],
    metric: str,
    baseline_names: Sequence[str],
    external_names: Sequence[str] = (),
) -> Leaderboard:
    """Return the leaderboard for `metric`. Models are selected on validation if there is one."""
    test_runs = runs_by_split["test"]
    test_means = {
        ranking: collect_metric_means(details["test"], ranking, metric) for ranking in MAIN_RANKINGS
    }
    rankings = [ranking for ranking in MAIN_RANKINGS if test_means[ranking]]
    models = _sort_models(list(test_runs), test_means["full"])

    selection_split = "validation" if details["validation"] else "test"
    selections = {}
    for ranking in CATALOG_RANKINGS:
        ranked_models = rank_models(details[selection_split], metric, ranking)
        ranked_models = [model for model in ranked_models if model in test_means[ranking]]
        if ranked_models:
            baselines = (model for model in ranked_models if model in baseline_names)
            selections[ranking] = Selection(ranked_models[0], next(baselines, None))

    baseline_comparisons = {}
    names_by_baseline: dict[str, list[MetricName]] = {}
    for ranking in rankings:
        if baseline := _get_baseline(selections, ranking):
            names_by_baseline.setdefault(baseline, []).append(MetricName(ranking, metric))
    for baseline, metric_names in names_by_baseline.items():
        for comparison in _compare_to_reference(test_runs, baseline, models, metric_names):
            baseline_comparisons[comparison.model, comparison.metric_name.ranking] = comparison

    best_model_comparisons = {}
    if "full" in selections:
        best_model, baseline = selections["full"]
        if baseline and baseline != best_model:
            best_model_comparisons[baseline] = baseline_comparisons[best_model, "full"]
        full_metric = MetricName("full", metric)
        for name in external_names:
            comparisons = _compare_to_reference(test_runs, name, [best_model], [full_metric])
            if comparisons:
                best_model_comparisons[name] = comparisons[0]

    return Leaderboard(
        models=models,
        test_means=test_means,
        rankings=rankings,
        selections=selections,
        selection_split=selection_split,
        baseline_comparisons=baseline_comparisons,
        best_model_comparisons=best_model_comparisons,
        disagreements=_find_disagreements(models, test_means["full"], test_means["sampled"]),
    )


def _sort_models(models: Sequence[str], means: Mapping[str, float]) -> list[str]:
    # Metrics are at least 0, so a model that lacks this one comes last.
    return sorted(models, key=lambda model: means.get(model, -1), reverse=True)


def _get_selecting_ranking(ranking: str) -> str:
    """Return the ranking that selects and orders the models shown for `ranking`."""
    return ranking if ranking in CATALOG_RANKINGS else "full"


def _get_baseline(selections: Mapping[str, Selection], ranking: str) -> str | None:
    selection = selections.get(_get_selecting_ranking(ranking))
    return selection.baseline if selection else None


def _compare_to_reference(
    runs: RunsByModel, reference: str, models: Sequence[str], metric_names: Sequence[MetricName]
) -> list[Comparison]:
    """Return the comparisons of each of `models`, as the new side, with `reference` as the old."""
    reference_ranks = [run.ranks for run in runs[reference]]
    pairs = {
        model: ResultPair(reference_ranks, [run.ranks for run in runs[model]])
        for model in models
        if model != reference
    }
    return compare_results(pairs, metric_names)


def _find_disagreements(
    models: Sequence[str], full_means: Mapping[str, float], sampled_means: Mapping[str, float]
) -> list[tuple[str, str]]:
    """Return the pairs that sampled ranking reverses. `models` are best first in full ranking."""
    measured_models = [model for model in models if model in full_means and model in sampled_means]
    return [
        (lower, higher)
        for higher, lower in combinations(measured_models, 2)
        if full_means[higher] > full_means[lower] and sampled_means[higher] < sampled_means[lower]
    ]
