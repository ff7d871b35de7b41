"""Describe a blend's fitted weights in plain words."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from ncf.artifacts import keys as artifact_keys
from ncf.protocol import blend_keys as keys
from ncf.results.metric_types import RunsByModel

SIGNAL_DESCRIPTIONS = {
    keys.POPULARITY_SIGNAL: "all-time popularity",
    keys.SEEN_SIGNAL: "the user has had the item",
    keys.COLD_SIGNAL: "the item has no training rows",
    **{name: f"the {days:g}-day trend" for name, days in keys.TREND_HALF_LIVES.items()},
}
# The users at the high end of each context's range.
CONTEXT_DESCRIPTIONS = {
    keys.HISTORY_CONTEXT: "users with {high} or more events",
    keys.IDLE_CONTEXT: "users inactive for {high} or more days",
}
NEGLIGIBLE_SHARE = 0.03
NOTABLE_CHANGE = 0.3  # of a weight, between a typical user and the high end of a context


class SignalWeight(NamedTuple):
    description: str
    weight: float  # for a user in the middle of each context's range
    share: float | None  # of the sum of |weight x standard deviation|; None if it was not fitted
    effect: str


class BlendSection(NamedTuple):
    model: str
    ranking: str
    validation_user_count: int  # 0 for the default weights
    signals: list[SignalWeight]  # the most influential first


def build_blend_sections(runs_by_model: RunsByModel) -> list[BlendSection]:
    """Return a section for each set of weights of each blend's first seed."""
    sections = []
    for model, runs in runs_by_model.items():
        metadata = runs[0].metadata
        if artifact_keys.MEMBERS in metadata:
            fitted = metadata[artifact_keys.SETTINGS][keys.FITTED_SETTING]
            sections += [
                BlendSection(
                    model, ranking, fitted[keys.USER_COUNT_KEY], _list_weights(fitted, ranking)
                )
                for ranking in fitted[keys.TERMS_KEY]
            ]
    return sections


def _list_weights(fitted: Mapping[str, Any], ranking: str) -> list[SignalWeight]:
    terms = fitted[keys.TERMS_KEY][ranking]
    spreads = fitted[keys.SPREADS_KEY].get(ranking, {})
    weights = terms[keys.BASE_TERM]
    influences = {name: abs(weight) * spreads.get(name, 0) for name, weight in weights.items()}
    total_influence = sum(influences.values())
    signals = []
    for name in sorted(weights, key=influences.__getitem__, reverse=True):
        share = influences[name] / total_influence if total_influence else None
        if share is not None and share < NEGLIGIBLE_SHARE:
            effect = "hardly matters"
        else:
            clauses = ["raises an item" if weights[name] > 0 else "lowers an item"]
            for context, (_, high) in fitted[keys.RANGES_KEY].items():
                change = terms[context][name] / weights[name]
                if abs(change) >= NOTABLE_CHANGE:
                    users = CONTEXT_DESCRIPTIONS[context].format(high=round(math.expm1(high)))
                    clauses.append(f"{_describe_change(change)} for {users}")
            effect = "; ".join(clauses)
        signals.append(SignalWeight(_describe_signal(name), weights[name], share, effect))
    return signals


def _describe_signal(name: str) -> str:
    member_name = name.removesuffix(keys.COLD_MEMBER_SUFFIX)
    if member_name != name:
        return f"the score of {member_name}, for an item with no training rows"
    return SIGNAL_DESCRIPTIONS.get(name, f"the score of {name}")


def _describe_change(relative_change: float) -> str:
    if relative_change < -1:
        return "the reverse"
    return "more so" if relative_change > 0 else "less so"
