"""Format one split's metrics as the text tables of `ncf metrics`."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ncf.protocol.metrics import RESTRICTED_RANKINGS, TARGET_KINDS
from ncf.results import keys
from ncf.results.metric_types import MetricMeans, ModelDetails, SplitDetails
from ncf.results.rankings import DESCRIPTIONS, NEW_TARGETS_DESCRIPTION


class Footnote(NamedTuple):
    details_key: str  # it applies to each model whose details have a true value here
    symbol: str
    text: str


FOOTNOTES = [
    Footnote(keys.USES_ORDER, "*", "uses the order of each user's events"),
    Footnote(
        keys.BLENDS_POPULARITY,
        "+",
        "is blended with popularity, which it did not clearly beat alone",
    ),
]


def format_leaderboard(metric_means: MetricMeans, split_details: SplitDetails) -> str:
    """Return a table with one row for each model and one column for each metric's mean."""
    rows = []
    for model, means_by_ranking in metric_means.items():
        row: dict[str, object] = {"model": _format_model_label(model, split_details[model])}
        for ranking, means in means_by_ranking.items():
            for metric, mean in means.items():
                row[f"{ranking}\n{metric.upper()}"] = mean
        rows.append(row)
    text = _format_table(rows, split_details)
    if len({len(row) for row in rows}) > 1:
        text += "\nA blank is a metric that an external model's lists do not support."
    return text


def format_all_metrics(split_details: SplitDetails) -> str:
    """Return a table with one row for each model and metric, including the interval."""
    rows = []
    for model, model_details in split_details.items():
        label = _format_model_label(model, model_details)
        for ranking in model_details[keys.USER_COUNTS]:
            for metric, summary in model_details[ranking].items():
                rows.append({"model": label, "metric": f"{ranking} {metric}", **summary})
    return _format_table(rows, split_details) + "\nlow and high bound a 95% interval over users."


def _format_model_label(model: str, model_details: ModelDetails) -> str:
    symbols = [note.symbol for note in FOOTNOTES if model_details.get(note.details_key)]
    return " ".join([model, *symbols])


def _format_table(rows: Sequence[Mapping[str, object]], split_details: SplitDetails) -> str:
    """Return `rows` as text, followed by the footnotes that apply."""
    from tabulate import tabulate  # imported lazily, because the stage prints no table

    lines = [tabulate(rows, headers="keys", floatfmt=".4f")]
    for note in FOOTNOTES:
        if any(model_details.get(note.details_key) for model_details in split_details.values()):
            lines.append(f"{note.symbol} {note.text}")
    for ranking in RESTRICTED_RANKINGS:
        if any(ranking in model_details for model_details in split_details.values()):
            lines.append(f"{ranking} ranks {DESCRIPTIONS[ranking]}, and counts only such items")
    if any(TARGET_KINDS[0] in model_details for model_details in split_details.values()):
        lines.append("repeat and new count only held-out items of that kind, in the full ranking")
    elif any(TARGET_KINDS[1] in model_details for model_details in split_details.values()):
        lines.append(f"new {NEW_TARGETS_DESCRIPTION}")
    return "\n".join(lines)
