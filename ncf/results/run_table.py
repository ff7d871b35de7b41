"""Combine many revisions into one table, with a row for each model and set of params."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ncf.core.errors import UserError
from ncf.core.settings import Params
from ncf.models import get_capabilities
from ncf.protocol.metrics import MIN_RELIABLE_USERS
from ncf.results import keys
from ncf.results.aggregation import count_ranked_users, summarize_metric
from ncf.results.comparison import ResultPair, compare_results, get_candidates_digest
from ncf.results.metric_types import MetricName
from ncf.results.revision import Revision
from ncf.results.segmentation import Segmentation, select_segment
from ncf.results.statistics import WORSE

DATA_BLOCKS = ["source", "binarize", "split", "negatives", "evaluate_set"]

# The values of Cell.mark, which `ncf table --csv` prints.
BEST = "best"
NOT_CLEARLY_WORSE = "not clearly worse"


@dataclass
class Cell:
    mean: float
    low: float
    high: float
    seed_sd: float | None = None
    mark: str = ""


@dataclass
class Row:
    model: str
    params: dict[str, object]  # all that affect the model, by dotted key
    revision: str  # the first revision that has this result
    ranks_by_seed: dict[int, pa.Table]
    cells: dict[MetricName, Cell] = field(default_factory=dict)
    segment_key: bytes = b""  # equal for rows that hold the same segment of the held-out items

    @property
    def seed_ranks(self) -> list[pa.Table]:
        return list(self.ranks_by_seed.values())


class RunTable(NamedTuple):
    label_keys: list[str]  # the keys of the params that differ between rows
    metric_names: list[MetricName]
    rows: list[Row]
    segmentation_name: str | None = None  # if each row is one segment of a run


def build_run_table(
    revisions: Sequence[Revision],
    metric_names: Sequence[MetricName],
    models: list[str] | None,
    segmentations: Mapping[str, Segmentation] | None = None,
) -> RunTable:
    """Return the table of `models`, or of all. Metrics that no row supports are omitted.

    With `segmentations`, by revision name, each run has one row for each segment.
    """
    rows = _pool_rows(revisions)
    if models:
        available_models = dict.fromkeys(row.model for row in rows)
        rows = [row for row in rows if row.model in models]
        if not rows:
            raise UserError(
                f"No run has results for --model {', '.join(models)}. "
                f"Choose from: {', '.join(available_models)}."
            )
    label_keys = _find_label_keys(rows)
    for row in rows:
        row.params[keys.REVISION] = row.revision
    model_order = list(dict.fromkeys(row.model for row in rows))
    rows.sort(key=partial(_compute_row_sort_key, label_keys=label_keys, model_order=model_order))
    segmentation_name = None
    if segmentations:
        segmentation_name = next(iter(segmentations.values())).name
        label_keys.insert(0, keys.SEGMENT)
        rows = _split_rows_by_segment(rows, segmentations)
    for name in metric_names:
        _fill_cells(rows, name)
    supported_names = [name for name in metric_names if any(name in row.cells for row in rows)]
    return RunTable(label_keys, supported_names, rows, segmentation_name)


def _split_rows_by_segment(rows: list[Row], segmentations: Mapping[str, Segmentation]) -> list[Row]:
    """Return a row for each segment of each of `rows`, grouped by the segment's label."""
    rows_by_label: dict[str, list[Row]] = {}
    for row in rows:
        for label, mask in segmentations[row.revision].masks.items():
            segment_ranks = select_segment(row.seed_ranks, mask)
            segment_row = Row(
                model=row.model,
                params=row.params | {keys.SEGMENT: label},
                revision=row.revision,
                ranks_by_seed=dict(zip(row.ranks_by_seed, segment_ranks, strict=True)),
                segment_key=label.encode() + np.packbits(mask).tobytes(),
            )
            rows_by_label.setdefault(label, []).append(segment_row)
    return [row for label_rows in rows_by_label.values() for row in label_rows]


def _pool_rows(revisions: Sequence[Revision]) -> list[Row]:
    """Return one row for all the runs that differ only in their seeds, or not at all."""
    rows: list[Row] = []
    for revision in revisions:
        for model, seed_ranks in revision.ranks.items():
            ranks_by_seed = dict(zip(revision.seeds[model], seed_ranks, strict=True))
            params = _collect_model_params(model, revision.params)
            new_row = Row(model, params, revision.name, ranks_by_seed)
            matching_row = next((row for row in rows if _is_poolable(row, new_row)), None)
            if matching_row:
                matching_row.ranks_by_seed |= ranks_by_seed
            else:
                rows.append(new_row)
    return rows


def _is_poolable(first: Row, second: Row) -> bool:
    """Return whether two rows have equal params and data, and equal ranks for each shared seed."""
    if first.model != second.model or first.params != second.params:
        return False
    if first.seed_ranks[0].schema.metadata != second.seed_ranks[0].schema.metadata:
        return False
    if first.seed_ranks[0].column_names != second.seed_ranks[0].column_names:
        return False  # an earlier release stored fewer rankings
    shared_seeds = first.ranks_by_seed.keys() & second.ranks_by_seed.keys()
    return all(
        first.ranks_by_seed[seed].equals(second.ranks_by_seed[seed]) for seed in shared_seeds
    )


def _collect_model_params(model: str, params: Params) -> dict[str, object]:
    """Return the params that affect the results of `model`, by dotted key."""
    model_params: dict[str, object] = {}
    for block in [*DATA_BLOCKS, model, *get_capabilities(model).extra_params_blocks]:
        model_params |= _flatten_params(block, params.get(block) or {})
    if model in (params.get("outside") or {}):
        model_params[f"outside.{model}"] = params["outside"][model]
    return model_params


def _flatten_params(key: str, value: object) -> dict[str, object]:
    # The keys under source.where are the user's column names, so the filter is a single value.
    if not isinstance(value, dict) or key == "source.where":
        return {key: value}
    flattened: dict[str, object] = {}
    for child_key, child_value in value.items():
        flattened |= _flatten_params(f"{key}.{child_key}", child_value)
    return flattened


def _find_label_keys(rows: list[Row]) -> list[str]:
    """Return the keys of the params that differ, and the revision if those leave rows ambiguous."""
    distinct_values: dict[str, set[str]] = {}
    for row in rows:
        for key, value in row.params.items():
            distinct_values.setdefault(key, set()).add(repr(value))
    label_keys = [key for key, values in distinct_values.items() if len(values) > 1]
    row_labels = {(row.model, repr([row.params.get(key) for key in label_keys])) for row in rows}
    if len(row_labels) < len(rows):
        label_keys.append(keys.REVISION)  # the code or the data changed
    return label_keys


def _compute_row_sort_key(
    row: Row, label_keys: list[str], model_order: list[str]
) -> tuple[object, ...]:
    """Return a key that sorts by the data's params, then by model, then by the other params."""
    param_keys = [key for key in label_keys if key != keys.REVISION]
    values = [_compute_value_sort_key(row.params.get(key)) for key in param_keys]
    data_key_count = sum(key.partition(".")[0] in DATA_BLOCKS for key in param_keys)
    return values[:data_key_count], model_order.index(row.model), values


def _compute_value_sort_key(value: object) -> tuple[int, object]:
    """Return a key that sorts numbers first, then other scalars as text, then lists."""
    if isinstance(value, int | float):
        return 0, value
    if isinstance(value, list):
        return 2, [_compute_value_sort_key(element) for element in value]
    return 1, str(value)


def _fill_cells(rows: list[Row], name: MetricName) -> None:
    """Add a cell for the metric to each row that supports it, and mark the best cells."""
    groups_by_digest: dict[bytes, dict[bytes, list[Row]]] = {}  # and then by segment key
    for row in rows:
        seed_ranks = [row.ranks_by_seed[seed] for seed in sorted(row.ranks_by_seed)]
        summary = summarize_metric(seed_ranks, name.ranking, name.metric, bootstrap_seed=0)
        if not summary:
            continue
        row.cells[name] = Cell(
            summary[keys.MEAN], summary[keys.LOW], summary[keys.HIGH], summary.get(keys.SEED_SD)
        )
        if row.segment_key and count_ranked_users(seed_ranks[0], name.ranking) < MIN_RELIABLE_USERS:
            continue
        digest = get_candidates_digest(seed_ranks[0], name.ranking)
        groups_by_digest.setdefault(digest, {}).setdefault(row.segment_key, []).append(row)
    for groups in groups_by_digest.values():
        _mark_best_cells([group for group in groups.values() if len(group) > 1], name)


def _mark_best_cells(groups: list[list[Row]], name: MetricName) -> None:
    """Mark each group's best cell, and each that a paired test does not find worse.

    The tests of all `groups` are corrected together.
    """
    row_pairs = []
    for rows in groups:
        best_row, *other_rows = sorted(rows, key=lambda row: -row.cells[name].mean)
        best_row.cells[name].mark = BEST
        row_pairs += [(best_row, row) for row in other_rows]
    pairs = {
        str(index): ResultPair(best_row.seed_ranks, row.seed_ranks)
        for index, (best_row, row) in enumerate(row_pairs)
    }
    for (best_row, row), comparison in zip(row_pairs, compare_results(pairs, [name]), strict=True):
        cell = row.cells[name]
        if comparison.verdict != WORSE:
            cell.mark = BEST if cell.mean == best_row.cells[name].mean else NOT_CLEARLY_WORSE
