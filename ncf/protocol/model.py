"""The interface that every model implements, and the types that it takes and returns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from ncf.core.csr import compute_pair_keys, find_sorted
from ncf.data.histories import Interactions
from ncf.data.item_attributes import ItemAttributes
from ncf.data.sequences import Sequences

Weights = dict[str, np.ndarray]

# The keys of an epoch in the `curve` of facts.json.
EPOCH_KEY = "epoch"
LOSS_KEY = "loss"
VALIDATION_KEY = "validation"


class EpochResult(NamedTuple):
    """One point of a learning curve. A checkpoint stores the fields by position."""

    epoch: int  # from 1
    loss: float
    validation: float | None  # the validation metric

    def to_metadata(self) -> dict[str, float | None]:
        return {EPOCH_KEY: self.epoch, LOSS_KEY: self.loss, VALIDATION_KEY: self.validation}


class ValidationFunction(Protocol):
    @property
    def user_count(self) -> int: ...

    def __call__(self, model: "Model", metric_name: str) -> float:
        """Return the mean of a metric such as "sampled.ndcg@10" over the validation users."""

    def subsample_users(self, max_user_count: int) -> "ValidationFunction": ...


@dataclass(frozen=True)
class Fit:
    """The arguments of `Model.fit`. They expose no held-out interactions."""

    rows: Interactions
    label: str = ""  # of the progress bar; if it is empty, the fit prints nothing
    validate: ValidationFunction | None = None
    epochs: int | None = None  # stop after this epoch, on the full learning-rate schedule
    parents: Mapping[str, Weights] = field(default_factory=dict)  # fitted on the same `rows`
    checkpoint: Path | None = None
    fallback: float | None = None  # the popularity weight that an earlier fit chose
    on_epoch: Callable[[EpochResult], None] | None = None


@dataclass(frozen=True)
class TrainingHistory:
    curve: list[EpochResult]
    chosen_epoch: int


class Queries(NamedTuple):
    """The users to score. Row r of `events` is the history of users[r]."""

    users: np.ndarray  # (queries,)
    events: Sequences | None = None  # only for a model that sets `reads_events`

    @classmethod
    def from_sequences(cls, users: np.ndarray, sequences: Sequences | None) -> "Queries":
        """Return queries with the rows `users` of `sequences`, and with all of its columns."""
        return cls(users, None if sequences is None else sequences.gather_shuffled(users))


class Ranks(NamedTuple):
    """Both arrays have the shape (held-out items,)."""

    rank: np.ndarray  # from 1, or NOT_RANKED
    ties: np.ndarray  # how many other candidates have the same score


class QueryItems(NamedTuple):
    """(query row, item) pairs, in ascending order of row."""

    rows: np.ndarray
    items: np.ndarray


class CatalogFilter(NamedTuple):
    item_count: int  # only items with a lower index are candidates
    seen: QueryItems | None = None  # excluded for their own query
    excluded_items: np.ndarray | None = None  # excluded for every query


class TopItems(NamedTuple):
    items: np.ndarray  # (queries, k), padded with NO_ITEM
    scores: np.ndarray  # (queries, k)


class Ranker(Protocol):
    """Scores and ranks a block of queries on a device, so that the scores never leave it."""

    def count_queries_per_block(self, candidates_per_query: int) -> int: ...

    def with_item_bias(self, item_bias: np.ndarray) -> "Ranker":
        """Return a ranker that adds `item_bias`, (items,), to the scores."""

    def rank_among_negatives(
        self, queries: Queries, targets: QueryItems, negatives: QueryItems
    ) -> Ranks: ...

    def rank_catalog(
        self,
        queries: Queries,
        item_filter: CatalogFilter,
        k: int,
        targets: QueryItems | None = None,
    ) -> tuple[TopItems, Ranks | None]:
        """Return each query's top `k` items, and the ranks of any `targets`."""


class Model(ABC):
    """Users and items are catalog indices. Several threads may score at once.

    A model that identifies users by index defines `score_catalogue` and `score_pairs`. One that
    reads their histories sets `reads_events`, and defines `score` and `score_items` instead.
    """

    reads_events = False
    event_columns: tuple[str, ...] = ()  # the per-event columns that its queries carry
    reads_item_attributes = False  # whether it was fitted with them, and so scores new items
    solves_for_users = False  # whether it defines `score_events` without setting `reads_events`
    uses_order = False  # whether the order of a user's events affects the scores
    fallback = 0.0  # the weight of the popularity prior in its scores
    # Values that `fit` chose on validation, by key of the model's settings. Later fits get them.
    chosen_settings: Mapping[str, object] = {}
    refits = True  # whether it is fitted again on train and validation for the test metrics
    # Returns a pre-trained model's initial weights, given its parents' weights by name.
    start_from: Callable[[Mapping[str, Weights]], Weights] | None = None
    ranking_device: str | None = None  # the GPU that it was trained on, which then ranks too

    @abstractmethod
    def fit(self, fit: Fit) -> TrainingHistory | None:
        """Train on `fit.rows`. A model without epochs returns None."""

    def score(self, queries: Queries) -> np.ndarray:
        """Return a new array of scores, (queries, items). Higher is better."""
        return self.score_catalogue(queries.users)

    def score_items(self, queries: Queries, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return the score of items[n] for the query rows[n], (pairs,)."""
        return self.score_pairs(queries.users[rows], items)

    def score_catalogue(self, users: np.ndarray) -> np.ndarray:
        """Return a new array of scores, (users, items)."""
        raise NotImplementedError

    def score_pairs(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return the score of items[n] for users[n], (pairs,)."""
        raise NotImplementedError

    def score_events(self, users: np.ndarray, known: Sequences, repeats: bool) -> np.ndarray:
        """Return the scores, (users, items), for histories that it was not fitted on.

        Row r of `known` is the history of users[r], which is -1 for an unknown user. `repeats` is
        that of the interactions on which it was fitted.
        """
        events = known.select_columns(self.event_columns).gather_shuffled(np.arange(len(users)))
        return self.score(Queries(users, events))

    def set_item_attributes(self, attributes: ItemAttributes) -> None:
        """Score with these attributes from now on. Rows after the fitted items are new items."""
        raise NotImplementedError

    def get_unseen_model(self) -> "Model":
        """Return the model that ranks only the items that a user never had, if repeats are kept."""
        return self

    def get_blend_member(self) -> "Model":
        """Return the model whose scores a blend weighs. They should be on a logarithmic scale."""
        return self

    def create_ranker(self, device: str) -> Ranker | None:
        """Return a ranker on `device` with the current weights, or None if unsupported."""
        return None

    def item_vectors(self) -> np.ndarray | None:
        """Return item embeddings for cosine similarity, (items, factors), or None."""
        return None

    def similarities(self, items: np.ndarray) -> np.ndarray | None:
        """Return the similarities of `items` to all items, for a model without item vectors."""
        return None

    def get_query_sequences(self, history: Interactions) -> Sequences | None:
        """Return the sequences for its queries, or None if it reads none, which saves a sort."""
        if not self.reads_events:
            return None
        return history.get_sequences(self.event_columns).select_columns(self.event_columns)

    def build_queries(self, users: np.ndarray, sequences: Sequences) -> Queries:
        """Return queries with as much of the users' rows of `sequences` as the model reads."""
        if not self.reads_events:
            return Queries(users)
        return Queries.from_sequences(users, sequences.select_columns(self.event_columns))

    @abstractmethod
    def weights(self) -> Weights:
        """Return every array that `load` needs to restore the fitted model."""

    @abstractmethod
    def load(self, weights: Weights) -> None:
        """Restore the model from the result of `weights`."""

    def weights_changed(self) -> None:  # noqa: B027
        """Invalidate anything derived from the weights. It is called after each epoch."""


def score_all_pairs(model: Model, users: np.ndarray, item_count: int) -> np.ndarray:
    """Return the result of `score_catalogue`, computed by `model.score_pairs`."""
    items = np.tile(np.arange(item_count, dtype=np.int32), len(users))
    return model.score_pairs(np.repeat(users, item_count), items).reshape(len(users), item_count)


def look_up_scores(
    sparse_scores: tuple[np.ndarray, np.ndarray, np.ndarray],
    rows: np.ndarray,
    items: np.ndarray,
    default_scores: np.ndarray,
) -> np.ndarray:
    """Return the score of each (rows[n], items[n]), or default_scores[n] if it has none.

    `sparse_scores` holds the rows, the items and the scores of the pairs that have one.
    """
    scored_rows, scored_items, scores = sparse_scores
    scored_keys = compute_pair_keys(scored_rows, scored_items)
    order = np.argsort(scored_keys)
    indices = find_sorted(scored_keys[order], compute_pair_keys(rows, items))
    padded_scores = np.append(scores[order], np.float32(0))  # so that index -1 always exists
    return np.where(indices < 0, default_scores, padded_scores[indices])
