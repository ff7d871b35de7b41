"""The inputs of the blend: each member's scores, signals of an item, and a user's context."""

from collections.abc import Iterator, Mapping

import numpy as np

from ncf.data.dates import SECONDS_PER_DAY, has_dates
from ncf.data.histories import Interactions
from ncf.data.sequences import Sequences
from ncf.data.trends import NO_EVENTS_SCORE, compute_trend_scores
from ncf.kernels.elementary import compute_affine_log
from ncf.models import get_capabilities
from ncf.models._blend_member import BlendMember
from ncf.protocol import blend_keys as keys
from ncf.protocol.model import Model, Queries, Weights, look_up_scores

# The keys of the stored weights.
ITEM_SIGNAL_PREFIX = "signal."  # (items,)
MEMBER_PREFIX = "member.{}."
IS_ITEM_TRAINED_KEY = "is_item_trained"  # (items,)
IS_ITEM_DESCRIBED_KEY = "is_item_described"  # (items,), only with item attributes
IS_USER_TRAINED_KEY = "is_user_trained"  # (users,)
END_TIME_KEY = "end_time"  # (1,): of the last training event, or NaN unless idle time is a context
REPEATS_KEY = "repeats"  # (1,)


def compute_signal_weights(interactions: Interactions, members: Mapping[str, Weights]) -> Weights:
    """Return the arrays of `BlendSignals`. `members` were fitted on `interactions`."""
    half_lives: dict[str, float | None] = {keys.POPULARITY_SIGNAL: None}
    end_time = np.nan
    if interactions.time is not None and has_dates(interactions.time):
        half_lives |= keys.TREND_HALF_LIVES
        # On any other split, idle time would locate a held-out event among other users' futures.
        if interactions.is_time_split:
            end_time = interactions.time.max()
    weights = {
        IS_ITEM_TRAINED_KEY: interactions.all_events.item_counts() > 0,
        IS_USER_TRAINED_KEY: np.bincount(interactions.user, minlength=interactions.shape.users) > 0,
        END_TIME_KEY: np.array([end_time]),
        REPEATS_KEY: np.array([interactions.repeats]),
    }
    if interactions.item_attributes:
        weights[IS_ITEM_DESCRIBED_KEY] = interactions.item_attributes.is_described
    for name, half_life in half_lives.items():
        weights[ITEM_SIGNAL_PREFIX + name] = compute_trend_scores(interactions, half_life)
    for name, member_weights in members.items():
        prefix = MEMBER_PREFIX.format(name)
        weights |= {prefix + key: array for key, array in member_weights.items()}
    return weights


class BlendSignals:
    """`names` lists the signals that depend on the query, and then those of an item alone.

    `members` are loaded. `is_described`, (items,), replaces the stored mask for a new catalog.
    """

    def __init__(
        self, members: Mapping[str, Model], weights: Weights, is_described: np.ndarray | None = None
    ) -> None:
        self._end_time = float(weights[END_TIME_KEY][0])
        self.reads_times = not np.isnan(self._end_time)
        self.repeats = bool(weights[REPEATS_KEY][0])
        is_trained = weights[IS_ITEM_TRAINED_KEY]
        fitted_item_count = len(is_trained)
        item_signals = dict(sorted(select_prefix(weights, ITEM_SIGNAL_PREFIX).items()))
        self.is_cold = np.zeros_like(is_trained)  # untrained, but scored from its attributes
        if any(member.reads_item_attributes for member in members.values()):
            if is_described is None:
                is_described = weights[IS_ITEM_DESCRIBED_KEY]
            padding = (0, len(is_described) - fitted_item_count)
            is_trained = np.pad(is_trained, padding)
            self.is_cold = is_described & ~is_trained
            item_signals = {
                name: np.pad(values, padding, constant_values=NO_EVENTS_SCORE)
                for name, values in item_signals.items()
            }
            item_signals[keys.COLD_SIGNAL] = self.is_cold.astype(np.float32)
        self.is_candidate = is_trained | self.is_cold
        self.members = {
            name: BlendMember(
                member, weights[IS_USER_TRAINED_KEY], self.repeats, fitted_item_count, self.is_cold
            )
            for name, member in members.items()
        }
        self.item_signals = np.stack(list(item_signals.values()), axis=1)  # (items, item signals)
        # The default weight of each signal that is a member's score on cold items.
        self.cold_member_weights = {
            name + keys.COLD_MEMBER_SUFFIX: weight
            for name in members
            if (weight := get_capabilities(name).cold_blend_weight) is not None
        }
        self.names = []
        for name in members:
            self.names.append(name)
            if name + keys.COLD_MEMBER_SUFFIX in self.cold_member_weights:
                self.names.append(name + keys.COLD_MEMBER_SUFFIX)
        self.names += [keys.SEEN_SIGNAL] if self.repeats else []
        self.query_signal_count = len(self.names)
        self.names += item_signals

    def iter_catalog_scores(
        self, queries: Queries, new_events: Sequences | None = None
    ) -> Iterator[np.ndarray]:
        """Yield a new array, (queries, items), for each signal that depends on the query.

        `new_events` has the queries' histories, if the members were not fitted on them.
        """
        assert queries.events
        for name, member in self.members.items():
            scores = member.score_catalog(queries, new_events)
            yield scores
            if name + keys.COLD_MEMBER_SUFFIX in self.cold_member_weights:
                yield (scores - 1) * self.is_cold
        if self.repeats:
            targets = queries.events.select_columns(())
            is_seen = np.zeros((len(queries.users), len(self.item_signals)), np.float32)
            is_seen[targets.expand_row_indices(), targets.items] = 1
            yield is_seen

    def iter_pair_scores(
        self, queries: Queries, rows: np.ndarray, items: np.ndarray
    ) -> Iterator[np.ndarray]:
        """Yield the values of `iter_catalog_scores` at (rows[n], items[n]), (pairs,)."""
        assert queries.events
        for name, member in self.members.items():
            scores = member.score_pairs(queries, rows, items)
            yield scores
            if name + keys.COLD_MEMBER_SUFFIX in self.cold_member_weights:
                yield (scores - 1) * self.is_cold[items]
        if self.repeats:
            targets = queries.events.select_columns(())
            seen = (targets.expand_row_indices(), targets.items, np.ones(len(targets.items), "f4"))
            yield look_up_scores(seen, rows, items, np.zeros(len(items), np.float32))

    def compute_contexts(self, events: Sequences) -> dict[str, np.ndarray]:
        """Return log(1 + value) of each context, (rows,), by name."""
        values = {keys.HISTORY_CONTEXT: np.diff(events.offsets).astype(float)}
        if self.reads_times:
            assert events.time is not None
            # A new event without a timestamp, like an empty history, belongs to the present.
            last_times = np.append(np.nan, events.time)[events.offsets[1:]]
            idle_seconds = np.fmax(self._end_time - last_times, 0) * (np.diff(events.offsets) > 0)
            values[keys.IDLE_CONTEXT] = idle_seconds / SECONDS_PER_DAY
        return {name: compute_affine_log(value, 1) for name, value in values.items()}


def select_prefix(weights: Weights, prefix: str) -> Weights:
    return {
        key.removeprefix(prefix): array for key, array in weights.items() if key.startswith(prefix)
    }
