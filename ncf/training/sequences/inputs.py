"""The arrays that the torch module takes for one batch, and their upload in fixed shapes."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ncf.core.csr import expand_csr_rows, sort_unique
from ncf.training.sequences.batch import SequenceBatch
from ncf.training.sequences.feature_matrix import FeatureMatrix
from ncf.training.sequences.negatives import NegativeSamples
from ncf.training.sequences.repeat_features import build_training_pairs, find_excluded_pairs
from ncf.training.sequences.repeat_layout import BASE_FEATURE_COUNT
from ncf.training.sequences.steps import SegmentShape, measure_segments

Array = Any  # an ndarray on the host, and a Tensor in the module
ALIGNMENT = 16  # bytes
HEADROOM = 1.25  # of a capacity that must grow, so that it rarely does


class BatchInputs(NamedTuple):
    items: Array  # (events,)
    event_steps: Array  # (events,)
    sample_weights: Array  # (events,): the target weights divided by the batch size
    positions: Array  # (steps,)
    step_users: Array  # (steps,)
    negative_items: Array  # these three as in `NegativeSamples`
    negative_weights: Array
    negative_first_steps: Array
    type_fractions: Array  # (steps, 2 * types)
    # The next five are empty without item features.
    feature_items: Array  # (feature items,), ascending: every item that the batch uses
    feature_vectors: Array  # (feature items, dimensions)
    feature_rows: Array  # (feature entries,): rows of a feature table
    feature_slots: Array  # (feature entries,): indices into `feature_items`
    feature_weights: Array  # (feature entries,)
    # The others are empty without the repeat term.
    seen_items: Array  # (slots,)
    pair_steps: Array  # (pairs,)
    pair_slots: Array  # (pairs,)
    pair_features: Array  # (pairs, features)
    pair_is_negative: Array  # (pairs,): false where the next step has the item, or cannot
    event_is_repeat: Array  # (events,)
    event_pairs: Array  # (events,): the pair that scores a repeat; any pair for other events
    columns: Mapping[str, Array]  # the model's `event_columns`, each (events,); the last field

    def list_arrays(self) -> list[Array]:
        """Return the other fields in order, followed by the columns."""
        return [*self[:-1], *self.columns.values()]

    def replace_arrays(self, arrays: Iterable[Array]) -> "BatchInputs":
        """Return the inputs for which `list_arrays` gives `arrays`."""
        values = [*arrays]
        field_count = len(self) - 1
        columns = dict(zip(self.columns, values[field_count:], strict=True))
        return BatchInputs._make([*values[:field_count], columns])

    def map_arrays(self, function: Callable[[Array], Array]) -> "BatchInputs":
        return self.replace_arrays(map(function, self.list_arrays()))


# Padding repeats these indices, so it marks no other row as used and concentrates no scatter.
CYCLIC_FIELDS = {
    "items",
    "negative_items",
    "feature_rows",
    "feature_slots",
    "seen_items",
    "pair_steps",
    "pair_slots",
    "event_pairs",
}


def build_inputs(
    batch: SequenceBatch,
    negatives: NegativeSamples,
    batch_size: int,
    has_repeats: bool,
    feature_matrix: FeatureMatrix | None = None,
) -> BatchInputs:
    seen_items = pair_steps = pair_slots = event_pairs = np.empty(0, np.int64)
    pair_features = np.empty((0, BASE_FEATURE_COUNT), np.float32)
    pair_is_negative = event_is_repeat = np.empty(0, bool)
    if has_repeats:
        pairs, event_pairs = build_training_pairs(batch)
        seen_items = pairs.unique_items
        pair_steps = pairs.expand_rows()
        pair_slots = pairs.slots
        pair_features = pairs.features
        event_is_repeat = event_pairs >= 0
        pair_is_negative = np.ones(len(pair_slots), bool)
        pair_is_negative[event_pairs[event_is_repeat]] = False
        pair_is_negative[find_excluded_pairs(batch, pairs, event_pairs)] = False
        any_pairs = np.arange(len(event_pairs)) % len(pair_slots)
        event_pairs = np.where(event_is_repeat, event_pairs, any_pairs)
    item_groups = [batch.items, negatives.items.ravel(), seen_items]
    return BatchInputs(
        items=batch.items,
        event_steps=batch.event_steps,
        sample_weights=batch.target_weights / np.float32(batch_size),
        positions=batch.positions,
        step_users=batch.step_users,
        negative_items=negatives.items,
        negative_weights=negatives.weights,
        negative_first_steps=negatives.first_steps,
        type_fractions=batch.type_fractions,
        **_select_features(feature_matrix, item_groups)._asdict(),
        seen_items=seen_items,
        pair_steps=pair_steps,
        pair_slots=pair_slots,
        pair_features=pair_features,
        pair_is_negative=pair_is_negative,
        event_is_repeat=event_is_repeat,
        event_pairs=event_pairs,
        columns=batch.columns,
    )


class _FeatureInputs(NamedTuple):
    feature_items: np.ndarray = np.empty(0, np.int32)
    feature_vectors: np.ndarray = np.empty((0, 0), np.float32)
    feature_rows: np.ndarray = np.empty(0, np.int32)
    feature_slots: np.ndarray = np.empty(0, np.int64)
    feature_weights: np.ndarray = np.empty(0, np.float32)


def _select_features(matrix: FeatureMatrix | None, item_groups: list[np.ndarray]) -> _FeatureInputs:
    if matrix is None:
        return _FeatureInputs()
    items = sort_unique(np.concatenate(item_groups)).astype(np.int32)
    slots, entries = expand_csr_rows(matrix.indptr, items)
    rows = matrix.rows[entries]
    weights = matrix.scales[items][slots]
    if not len(entries):  # the optimizer needs at least one lookup
        rows, slots, weights = (np.zeros(1, array.dtype) for array in (rows, slots, weights))
    return _FeatureInputs(items, matrix.vectors[items], rows, slots, weights)


class Capacity(NamedTuple):
    """The padded size of each dimension of `BatchInputs`."""

    events: int = 0
    steps: int = 0
    users: int = 0
    slots: int = 0
    pairs: int = 0
    segment_length: int = 0
    segments: int = 0
    feature_items: int = 0
    feature_entries: int = 0


def grow_capacity(
    capacity: Capacity, batches: Sequence[BatchInputs], has_baskets: bool, history: int
) -> Capacity:
    """Return `capacity` if it holds every batch, and else a larger one that does."""
    events = max(capacity.events, *(len(batch.items) for batch in batches))
    steps = events
    if has_baskets:  # one more step takes the padding events
        steps = _grow_dimension(
            capacity.steps, [len(batch.positions) + 1 for batch in batches], events + 1
        )
    shapes = [measure_segments(batch.positions) for batch in batches]
    length = _grow_dimension(
        capacity.segment_length, [shape.length for shape in shapes], min(history, steps)
    )
    segment_counts = [
        shape.count + math.ceil((steps - len(batch.positions)) / length)
        for batch, shape in zip(batches, shapes, strict=True)
    ]
    return Capacity(
        events=events,
        steps=steps,
        users=_grow_dimension(capacity.users, [int(batch.step_users[-1]) + 1 for batch in batches]),
        slots=_grow_dimension(capacity.slots, [len(batch.seen_items) for batch in batches]),
        pairs=_grow_dimension(capacity.pairs, [len(batch.pair_slots) for batch in batches]),
        segment_length=length,
        segments=_grow_dimension(capacity.segments, segment_counts),
        feature_items=_grow_dimension(
            capacity.feature_items, [len(batch.feature_items) for batch in batches]
        ),
        feature_entries=_grow_dimension(
            capacity.feature_entries, [len(batch.feature_rows) for batch in batches]
        ),
    )


def _grow_dimension(capacity: int, sizes: list[int], limit: float = math.inf) -> int:
    return capacity if max(sizes) <= capacity else int(min(limit, math.ceil(HEADROOM * max(sizes))))


class BatchLayout:
    """Pads each batch to `capacity` within one row of bytes, so a step's input is a single copy.

    The padding steps form segments of their own, and no padding has any weight in the loss.
    """

    def __init__(self, capacity: Capacity, example: BatchInputs, shares_negatives: bool) -> None:
        self.capacity = capacity
        self.segment_shape = SegmentShape(capacity.segments, capacity.segment_length)
        repeat_events = capacity.events if capacity.pairs else 0
        negative_rows = 1 if shares_negatives else capacity.steps
        lengths = BatchInputs(
            items=capacity.events,
            event_steps=capacity.events,
            sample_weights=capacity.events,
            positions=capacity.steps,
            step_users=capacity.steps,
            negative_items=negative_rows,
            negative_weights=negative_rows,
            negative_first_steps=capacity.users if shares_negatives else capacity.steps,
            type_fractions=capacity.steps,
            feature_items=capacity.feature_items,
            feature_vectors=capacity.feature_items,
            feature_rows=capacity.feature_entries,
            feature_slots=capacity.feature_entries,
            feature_weights=capacity.feature_entries,
            seen_items=capacity.slots,
            pair_steps=capacity.pairs,
            pair_slots=capacity.pairs,
            pair_features=capacity.pairs,
            pair_is_negative=capacity.pairs,
            event_is_repeat=repeat_events,
            event_pairs=repeat_events,
            columns=dict.fromkeys(example.columns, capacity.events),
        )
        self._lengths = lengths
        self._field_names = [*BatchInputs._fields[:-1], *("columns" for _ in example.columns)]
        self._fields: list[tuple[slice, torch.dtype, tuple[int, ...]]] = []
        self.row_bytes = 0
        for length, array in zip(lengths.list_arrays(), example.list_arrays(), strict=True):
            shape = (length, *array.shape[1:])
            stop = self.row_bytes + math.prod(shape) * array.itemsize
            self._fields.append((slice(self.row_bytes, stop), torch.from_numpy(array).dtype, shape))
            self.row_bytes = -(-stop // ALIGNMENT) * ALIGNMENT
        self._padding_positions = np.arange(capacity.steps) % capacity.segment_length

    def pack(self, batches: Sequence[BatchInputs], is_pinned: bool) -> Tensor:
        """Return a uint8 tensor on the host, (batches, row_bytes)."""
        rows = torch.empty(len(batches), self.row_bytes, dtype=torch.uint8, pin_memory=is_pinned)
        arrays_by_field = zip(*(batch.list_arrays() for batch in batches), strict=True)
        for name, field, arrays in zip(
            self._field_names, self._view_fields(rows), arrays_by_field, strict=True
        ):
            for out, array in zip(field.numpy(), arrays, strict=True) if field.numel() else ():
                out[: len(array)] = array
                if len(array) < len(out):
                    self._fill_padding(name, out[len(array) :], array)
        return rows

    def unpack(self, row: Tensor) -> BatchInputs:
        """Return views of one row of `pack`'s result, on any device."""
        return self._lengths.replace_arrays(self._view_fields(row))

    def _view_fields(self, rows: Tensor) -> Iterator[Tensor]:
        for span, dtype, shape in self._fields:
            yield rows[..., span].view(dtype).view(*rows.shape[:-1], *shape)

    def _fill_padding(self, name: str, padding: np.ndarray, array: np.ndarray) -> None:
        if name in CYCLIC_FIELDS:
            padding[:] = np.resize(array, padding.shape)
        elif name == "feature_items":
            padding[:] = array[-1]  # they stay sorted
        elif name == "positions":
            padding[:] = self._padding_positions[: len(padding)]
        else:
            padding[:] = self.capacity.steps - 1 if name == "event_steps" else 0
