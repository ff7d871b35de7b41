"""Refuse to publish a model that is clearly worse on validation than a reference."""

from collections.abc import Mapping
from typing import NamedTuple

import pyarrow as pa

from ncf.core.errors import UserError
from ncf.protocol.metrics import MIN_RELIABLE_USERS
from ncf.results.comparison import (
    NOT_COMPARABLE,
    TOO_FEW_USERS,
    Comparison,
    ResultPair,
    compare_results,
)
from ncf.results.metric_types import MetricName
from ncf.results.statistics import WORSE

SKIP_EXPLANATIONS = {
    NOT_COMPARABLE: (
        "it was validated on other held-out items or candidates, as after new data. To compare "
        "the two on the current split, list it under `outside`"
    ),
    TOO_FEW_USERS: f"validation has fewer than {MIN_RELIABLE_USERS} users",
}


class Reference(NamedTuple):
    label: str  # such as "the best baseline (als)"
    ranks: pa.Table | None  # on validation
    missing_reason: str = ""  # why `ranks` is None


def check_quality(
    model_name: str, ranks: pa.Table | None, references: list[Reference], metric_name: MetricName
) -> list[str]:
    """Return a line for each reference. Raise UserError if a paired test finds `ranks` worse."""
    if ranks is None:
        return [f"Cannot judge {model_name}: the project has no validation split."]
    pairs = {
        reference.label: ResultPair([reference.ranks], [ranks])
        for reference in references
        if reference.ranks is not None
    }
    comparisons = {result.model: result for result in compare_results(pairs, [metric_name])}
    lines = [_describe_reference(reference, comparisons) for reference in references]
    if any(comparison.verdict == WORSE for comparison in comparisons.values()):
        summary = (
            f"{model_name} is clearly worse on validation, so it was not published. Publish a "
            "better model, or pass --allow-worse."
        )
        raise UserError("\n  ".join([summary, *lines]))
    return lines


def _describe_reference(reference: Reference, comparisons: Mapping[str, Comparison]) -> str:
    comparison = comparisons.get(reference.label)
    if comparison is None:
        reason = reference.missing_reason or "validation ranks no user among all items"
        return f"Cannot judge against {reference.label}: {reason}."
    difference = comparison.difference
    if difference is None:
        return f"Cannot judge against {reference.label}: {SKIP_EXPLANATIONS[comparison.verdict]}."
    return (
        f"Against {reference.label}: {comparison.verdict}. Validation "
        f"{comparison.metric_name.label} is {comparison.new_mean:.4f} against "
        f"{comparison.old_mean:.4f} (difference {difference.low:+.4f} to {difference.high:+.4f})."
    )
