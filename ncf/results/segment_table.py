"""Format metrics by segment as the text of `ncf metrics --by`."""

from tabulate import tabulate

from ncf.protocol.metrics import MIN_RELIABLE_USERS
from ncf.results import keys
from ncf.results.escaping import replace_unprintable
from ncf.results.metric_types import MetricSummary
from ncf.results.segment_metrics import SegmentDetails


def format_segments(details: SegmentDetails, segmentation_name: str) -> str:
    """Return one table for each ranking, with a row for each segment and model."""
    rankings = dict.fromkeys(
        name for segment in details.values() for name in segment[keys.USER_COUNTS]
    )
    tables = [_format_ranking(details, segmentation_name, ranking) for ranking in rankings]
    notes = ["Ranges are 95% intervals over users. `ncf compare --by` tests a difference."]
    user_counts = [
        count for segment in details.values() for count in segment[keys.USER_COUNTS].values()
    ]
    if any(count < MIN_RELIABLE_USERS for count in user_counts):
        notes.append(f"! has under {MIN_RELIABLE_USERS} users, too few to tell models apart.")
    return "\n\n".join([*tables, "\n".join(notes)])


def _format_ranking(details: SegmentDetails, segmentation_name: str, ranking: str) -> str:
    labels_by_row = []
    summaries_by_row = []
    for label, segment in details.items():
        for model, summaries in segment[keys.MODELS].items():
            if ranking in summaries:
                user_count = segment[keys.USER_COUNTS][ranking]
                warning = " !" if user_count < MIN_RELIABLE_USERS else ""
                labels_by_row.append(
                    [replace_unprintable(label), f"{user_count:,}{warning}", model]
                )
                summaries_by_row.append(summaries[ranking])
    metrics = list(dict.fromkeys(metric for row in summaries_by_row for metric in row))
    rows = [
        labels + [_format_summary(summaries.get(metric)) for metric in metrics]
        for labels, summaries in zip(labels_by_row, summaries_by_row, strict=True)
    ]
    headers = [replace_unprintable(segmentation_name), "users", "model"]
    headers += [f"{ranking} {metric.upper()}" for metric in metrics]
    return tabulate(rows, headers, disable_numparse=True)


def _format_summary(summary: MetricSummary | None) -> str:
    if not summary:
        return ""
    return f"{summary[keys.MEAN]:.4f} ({summary[keys.LOW]:.3f} to {summary[keys.HIGH]:.3f})"
