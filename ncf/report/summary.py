"""The sentences that open the report: which model to use, and what the task was."""

from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import numpy as np

from ncf.data.dates import has_dates
from ncf.data.event_types import EventTypes
from ncf.data.metadata_keys import DatasetKey, EvaluationKey, SplitKey
from ncf.ingest.event_log import format_timestamp
from ncf.protocol.metrics import RESTRICTED_RANKINGS
from ncf.results import keys
from ncf.results.comparison import Comparison
from ncf.results.leaderboard import Leaderboard
from ncf.results.metric_types import Details
from ncf.results.rankings import DESCRIPTIONS
from ncf.results.statistics import NO_CLEAR_DIFFERENCE

DatasetStats = Mapping[str, Any]  # the content of metrics/dataset.json

BASELINE_LABEL = "the strongest simple baseline"
# By split.held_out for a time split, and by split.method otherwise.
HELD_OUT_TEMPLATES = {
    "latest": "each user's latest {unit}",
    "random": "one {unit} of each user, drawn at random",
    "given": "the source's own test rows",
    "all": "every event {period}",
    "next": "each user's first {unit} {period}",
}


def describe_best_model(leaderboard: Leaderboard, details: Details, metric: str) -> list[str]:
    """Return sentences on the best model and its comparisons. The first is the headline."""
    model = leaderboard.best_model
    metric_label = metric.upper()
    if not model:
        return [f"No model can be selected, because none has a full-ranking {metric_label}."]
    if leaderboard.selection_split == "validation":
        validation_mean = details["validation"][model]["full"][metric][keys.MEAN]
        headline = (
            f"Use {model}: it has the best {metric_label} on validation, {validation_mean:.3f}."
        )
    else:
        headline = (
            f"{model} leads, but no validation split selected it, so its metrics may be optimistic."
        )
    test_mean = details["test"][model]["full"][metric][keys.MEAN]
    sentences = [headline, f"On test it reaches {test_mean:.3f}."]
    if model == leaderboard.baseline:
        sentences.append("It is itself a simple baseline, so a more complex model is not needed.")
    for reference, comparison in leaderboard.best_model_comparisons.items():
        is_baseline = reference == leaderboard.baseline
        description = BASELINE_LABEL if is_baseline else "an external model"
        sentences.append(_describe_comparison(f"{reference}, {description}", comparison))
    return sentences


def describe_restricted_rankings(
    leaderboard: Leaderboard, details: Details, metric: str
) -> list[str]:
    """Return a paragraph on the best model of each restricted ranking that the run has."""
    paragraphs = []
    for ranking, (model, baseline) in leaderboard.selections.items():
        if ranking not in RESTRICTED_RANKINGS:
            continue
        test_mean = details["test"][model][ranking][metric][keys.MEAN]
        sentences = [
            f"In the {ranking} ranking, {DESCRIPTIONS[ranking]}, {model} leads on "
            f"{leaderboard.selection_split}, and reaches {test_mean:.3f} on test."
        ]
        if comparison := leaderboard.baseline_comparisons.get((model, ranking)):
            sentences.append(
                _describe_comparison(f"{baseline}, {BASELINE_LABEL} there", comparison)
            )
        paragraphs.append(" ".join(sentences))
    return paragraphs


def describe_launch_split(dataset_stats: DatasetStats, all_times: np.ndarray) -> list[str]:
    """Return a sentence that recommends the time split, if a log with dates is split by user."""
    method = dataset_stats[DatasetKey.SPLIT][SplitKey.METHOD]
    if method not in ("latest", "random") or not has_dates(all_times):
        return []
    return [
        "A launch needs the time split, because this one trains on events that come after "
        "held-out ones: set split.method to time and split.held_out to next in params.yaml."
    ]


def describe_task(
    dataset_stats: DatasetStats, source_path: str, all_times: np.ndarray, test_times: np.ndarray
) -> str:
    """Return sentences on what was predicted, what was held out, and the data.

    `all_times` has the time of every interaction, and `test_times` of the held-out ones.
    """
    split_stats = dataset_stats[DatasetKey.SPLIT]
    test_stats = dataset_stats[DatasetKey.TEST]
    user_count = test_stats[EvaluationKey.USER_COUNT]
    has_times = not np.isnan(all_times[:1]).any()
    has_baskets = (
        split_stats[SplitKey.TIES] == "together"
        and test_stats[EvaluationKey.HELD_OUT_ITEM_COUNT] > user_count
    )
    unit = "order" if has_baskets else "item"
    if dataset_stats[DatasetKey.REPEATS] == "keep":
        target = f"the next {unit}, repeats included"
    else:
        target = "new items, which a user has not had before"
    template = HELD_OUT_TEMPLATES[split_stats.get(SplitKey.HELD_OUT, split_stats[SplitKey.METHOD])]
    held_out = template.format(unit=unit, period=_format_period(test_times) if has_times else "")
    user_noun = "users" if user_count > 1 else "user"
    cold_user_count = test_stats.get(EvaluationKey.COLD_USER_COUNT)
    if cold_user_count:
        held_out += f", and the last step of {cold_user_count:,} users who are new in that period"
    source_name = PurePath(source_path).name.removesuffix(".yaml")
    period = _format_period(all_times) if has_times else "with no times"
    return (
        f"The models predicted {target}, for {user_count:,} {user_noun}. The test split holds out "
        f"{held_out}. The data is {source_name}: {len(all_times):,} interactions of "
        f"{dataset_stats[DatasetKey.USER_COUNT]:,} users with "
        f"{dataset_stats[DatasetKey.ITEM_COUNT]:,} items, {period}."
    ) + _describe_event_types(dataset_stats)


def _describe_event_types(dataset_stats: DatasetStats) -> str:
    """Return sentences on the targets, with a leading space, or nothing without event types."""
    event_types = EventTypes.from_metadata(dataset_stats)
    if not event_types:
        return ""
    text = (
        f" Only events of type {' or '.join(event_types.targets)} are held out, or count as having "
        "had an item. Events of every type are history."
    )
    test_stats = dataset_stats[DatasetKey.TEST]
    if EvaluationKey.EARLIER_EVENT_COUNT in test_stats:
        held_out_count = test_stats[EvaluationKey.HELD_OUT_ITEM_COUNT]
        fraction = test_stats[EvaluationKey.EARLIER_EVENT_COUNT] / max(1, held_out_count)
        text += f" For {fraction:.0%} of the held-out items, the user had an earlier event on it."
    return text


def _describe_comparison(reference_label: str, comparison: Comparison) -> str:
    """Return the best model's margin over the reference, which is the comparison's old side."""
    margin = comparison.new_mean - comparison.old_mean
    if comparison.old_mean:
        magnitude = f"{abs(margin) / comparison.old_mean:.0%}"
    else:
        magnitude = f"{abs(margin):.3f}"
    if margin > 0:
        relation = f"is {magnitude} above"
    elif margin < 0:
        relation = f"is {magnitude} below"
    else:
        relation = "equals"
    statement = f"That {relation} {reference_label}, which has {comparison.old_mean:.3f}"

    difference = comparison.difference
    if not difference:
        return f"{statement}; there is no verdict on that ({comparison.skip_reason})."
    significance = "may be chance" if difference.verdict == NO_CLEAR_DIFFERENCE else "is clear"
    return (
        f"{statement}. The difference {significance}: its 95% confidence interval is "
        f"{difference.low:+.3f} to {difference.high:+.3f}."
    )


def _format_period(times: np.ndarray) -> str:
    first_date = format_timestamp(times.min()).partition("T")[0]
    last_date = format_timestamp(times.max()).partition("T")[0]
    if not has_dates(times):
        return f"from time {first_date} to {last_date}"
    return f"from {first_date} to {last_date}"
