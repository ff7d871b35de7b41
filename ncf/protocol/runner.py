"""Fit a model on train, choose its epoch on validation, and refit it for the test metrics."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from ncf.core.errors import UserError
from ncf.core.settings import Settings
from ncf.data.dataset import Candidates, Dataset
from ncf.data.histories import Interactions
from ncf.protocol.cold_users import support_cold_users
from ncf.protocol.metrics import compute_exact_mean, compute_user_metric
from ncf.protocol.model import Fit, Model, Ranks, TrainingHistory
from ncf.protocol.model_spec import ModelSpec
from ncf.protocol.ranking import rank_catalog, rank_sampled
from ncf.protocol.restrictions import list_restrictions
from ncf.protocol.result_tables import build_result_tables

MAX_USERS_PER_EPOCH = 100_000
# By ranking: why it has no validation user, and a hint.
EMPTY_RANKING_HINTS = {
    "sampled": "each validation user has seen every item, so none has negatives. Raise "
    "binarize.threshold, or set split.validation to false.",
    "unseen": "no validation user has a held-out item that is new to them, or binarize.repeats is "
    "not keep. Use the full ranking instead.",
    "cold": "each held-out validation item has training rows, or source.item_columns names no "
    "features, text or vector. Use the full ranking instead.",
}


@dataclass(frozen=True)
class SplitResult:
    split_name: str  # validation or test
    model: Model
    settings: Settings  # with the values that the first fit chose
    interactions: Interactions  # on which `model` was fitted
    fitted_on: tuple[str, ...]  # the names of the splits in `interactions`
    training_history: TrainingHistory | None  # of the first fit, which chose the epoch
    ranks: pa.Table  # user, item, and the rank and ties in each ranking
    top_items: pa.Table  # user, items


@dataclass(frozen=True)
class Validator:
    """Computes a metric such as "sampled.ndcg@10" on the validation candidates."""

    candidates: Candidates
    interactions: Interactions  # the histories of the queries
    # With `cold_users: keep` or event types: the rows to fit on, which may lack some histories.
    warm_interactions: Interactions | None = None

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> "Validator":
        candidates = dataset.read_candidates("validation")
        if dataset.has_query_histories:
            return cls(candidates, dataset.read_history("validation"), dataset.train)
        return cls(candidates, dataset.train, dataset.train if dataset.has_cold_users else None)

    @property
    def training_interactions(self) -> Interactions:
        """The rows on which the validated model is fitted."""
        return self.warm_interactions or self.interactions

    @property
    def user_count(self) -> int:
        return len(self.candidates.users)

    def subsample_users(self, max_user_count: int | None = None) -> "Validator":
        """Return a validator of at most `max_user_count` users, by default MAX_USERS_PER_EPOCH."""
        stride = math.ceil(self.user_count / (max_user_count or MAX_USERS_PER_EPOCH))
        if stride == 1:
            return self
        return replace(self, candidates=self.candidates.subsample_users(stride))

    def __call__(self, model: Model, metric_name: str) -> float:
        ranking, metric = metric_name.split(".")
        ranks = self._rank_held_out(model, ranking)
        if ranks is None or not ranks.rank.any():
            raise UserError(f"{metric_name} cannot be measured: {EMPTY_RANKING_HINTS[ranking]}")
        users = self.candidates.expand_held_out_users()
        return compute_exact_mean(compute_user_metric(users, ranks.rank, metric))

    def _rank_held_out(self, model: Model, ranking: str) -> Ranks | None:
        """Return the ranks in `ranking`, or None if the data does not support it."""
        if self.warm_interactions:
            model = support_cold_users(model, self.warm_interactions, self.interactions)
        if ranking == "sampled":
            return rank_sampled(model, self.candidates, self.interactions)
        restriction = list_restrictions(model, self.candidates, self.interactions).get(ranking)
        if restriction is None:
            return None
        result = rank_catalog({ranking: restriction}, self.candidates, self.interactions, length=0)
        return result.ranks_by_name[ranking]


def run_protocol(
    spec: ModelSpec, dataset: Dataset, checkpoint_directory: Path | None = None
) -> Iterator[SplitResult]:
    """Yield the result on validation, if that split has users, and then the result on test."""
    run = _ProtocolRun(spec, dataset, checkpoint_directory)
    validator = Validator.from_dataset(dataset)
    if validator.user_count:
        run.fit_first("validation", validator.subsample_users())
        yield run.evaluate("validation", validator.candidates)
        del validator
        if run.model.refits:
            run.refit()
    else:
        run.fit_first("test", None)
    yield run.evaluate("test", dataset.read_candidates("test"))


class _ProtocolRun:
    """The current model of one run, and the data on which it was fitted."""

    def __init__(
        self, spec: ModelSpec, dataset: Dataset, checkpoint_directory: Path | None
    ) -> None:
        self._spec = spec.resolve_defaults(dataset.train)
        self._dataset = dataset
        self._checkpoint_directory = checkpoint_directory
        self._interactions = dataset.train
        self._fitted_on: tuple[str, ...] = ("train",)
        self._training_history: TrainingHistory | None = None
        self.model = self._spec.create_model(dataset.id_map.shape)

    def fit_first(self, split_name: str, validator: Validator | None) -> None:
        fit = replace(self._build_fit(split_name), validate=validator)
        self._training_history = self.model.fit(fit)

    def refit(self) -> None:
        """Fit a new model on train and validation, with the choices of the first fit."""
        epochs = self._training_history.chosen_epoch if self._training_history else None
        fallback = self.model.fallback
        self._spec = self._spec.apply_chosen_settings(self.model)
        self.model = self._spec.create_model(self._dataset.id_map.shape)
        self._fitted_on = ("train", "validation")
        self._interactions = self._dataset.read_interactions(*self._fitted_on)
        self.model.fit(replace(self._build_fit("test"), epochs=epochs, fallback=fallback))

    def evaluate(self, split_name: str, candidates: Candidates) -> SplitResult:
        model = self.model
        history = self._interactions
        lacks_validation = split_name == "test" and "validation" not in self._fitted_on
        if self._dataset.has_cold_users:
            history = self._dataset.read_history(split_name)
            model = support_cold_users(model, self._interactions, history)
        elif lacks_validation and (model.reads_events or history.repeats):
            # Queries and the unseen ranking use all earlier events, trained on or not.
            history = self._dataset.read_history(split_name)
        ranks, top_items = build_result_tables(
            model, candidates, history, self._dataset.id_map, self._get_label(split_name)
        )
        return SplitResult(
            split_name=split_name,
            model=self.model,
            settings=self._spec.apply_chosen_settings(self.model).settings,
            interactions=self._interactions,
            fitted_on=self._fitted_on,
            training_history=self._training_history,
            ranks=ranks,
            top_items=top_items,
        )

    def _build_fit(self, split_name: str) -> Fit:
        directory = self._checkpoint_directory
        return Fit(
            self._interactions,
            self._get_label(split_name),
            parents=self._spec.get_parent_weights(split_name),
            checkpoint=directory / f"{split_name}.safetensors" if directory else None,
        )

    def _get_label(self, split_name: str) -> str:
        return f"{self._spec.name} for {split_name}"
