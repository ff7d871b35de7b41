"""Users' events concatenated without padding, and cut into batches.

A step is one basket, or one event where the log has no baskets. The Numba and torch trainers
take the same batches.
"""

from collections.abc import Collection, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ncf.data.histories import Interactions
from ncf.data.schema import EVENT
from ncf.data.sequences import Columns, Sequences
from ncf.kernels.jit import kernel
from ncf.kernels.rng import derive_seed
from ncf.training.sequences.event_types import EventTypes

SHUFFLE_STREAM = 0
TIE_STREAM = 1
BATCH_STREAM = 4
MICRO_BATCH_EVENTS = 1024  # the activations of this many events fit a core's cache


class BatchArrays(NamedTuple):
    """The fields of a `SequenceBatch` that a kernel can take."""

    items: np.ndarray
    event_steps: np.ndarray
    target_weights: np.ndarray
    step_users: np.ndarray
    positions: np.ndarray
    types: np.ndarray
    type_fractions: np.ndarray


class SequenceBatch(NamedTuple):
    """Adjacent events. The first user's history may begin before the batch."""

    items: np.ndarray  # (events,)
    event_steps: np.ndarray  # (events,): the index of each event's step
    # (events,): 0 in a user's first step, which has no predecessor to predict it. Elsewhere
    # its type's weight / sqrt(basket size), so that large baskets do not dominate the loss.
    target_weights: np.ndarray
    step_users: np.ndarray  # (steps,): the index of each step's user within the batch
    positions: np.ndarray  # (steps,): restarts at 0 for each user, and after `history` steps
    context: Sequences  # the first user's earlier events, followed by the batch's events
    event_types: EventTypes | None
    types: np.ndarray  # (events,), or (0,) without event types
    type_fractions: np.ndarray  # (steps, 2 * types): see `EventTypes.compute_fractions`

    @property
    def earlier_event_count(self) -> int:
        return len(self.context.items) - len(self.items)

    @property
    def columns(self) -> Columns:
        """The per-event columns that the model declares, each of shape (events,)."""
        start = self.earlier_event_count
        return {name: values[start:] for name, values in self.context.columns.items()}

    @property
    def arrays(self) -> BatchArrays:
        return BatchArrays(
            self.items,
            self.event_steps,
            self.target_weights,
            self.step_users,
            self.positions,
            self.types,
            self.type_fractions,
        )


def build_batch(
    events: Sequences, start: int, stop: int, history: int, event_types: EventTypes | None = None
) -> SequenceBatch:
    """Return the batch of events `start` to `stop`, with segments of at most `history` steps."""
    first_user, last_user = events.offsets.searchsorted((start + 1, stop)).tolist()
    context_start = int(events.offsets[first_user - 1])
    indptr = events.offsets[first_user - 1 : last_user + 1] - context_start
    indptr[-1] = stop - context_start
    context = events.select_events(indptr, slice(context_start, stop))
    event_steps, step_users, positions = np.empty((3, stop - start), np.int64)
    target_weights = np.empty(stop - start, np.float32)
    step_count = _index_steps(
        indptr, context.is_step_start, history, event_steps, target_weights, step_users, positions
    )
    types = np.empty(0, np.int64)
    type_fractions = np.empty((step_count, 0), np.float32)
    if event_types:
        types = events.columns[EVENT][start:stop].astype(np.int64)
        type_fractions = event_types.compute_fractions(types, event_steps, step_users[:step_count])
        target_weights *= event_types.compute_loss_weights(types)
    return SequenceBatch(
        items=events.items[start:stop],
        event_steps=event_steps,
        target_weights=target_weights,
        step_users=step_users[:step_count],
        positions=positions[:step_count],
        context=context,
        event_types=event_types,
        types=types,
        type_fractions=type_fractions,
    )


@kernel
def _index_steps(
    indptr: np.ndarray,
    is_step_start: np.ndarray,
    history: int,
    event_steps: np.ndarray,
    target_weights: np.ndarray,
    step_users: np.ndarray,
    positions: np.ndarray,
) -> int:
    """Fill the four output arrays, and return the number of steps."""
    offset = len(is_step_start) - len(event_steps)
    step = 0
    user = 0
    for row in range(len(indptr) - 1):
        start = max(indptr[row], offset)
        row_stop = indptr[row + 1]
        first_step = step
        while start < row_stop:
            stop = start + 1
            while stop < row_stop and not is_step_start[stop]:
                stop += 1
            weight = np.float32(step > first_step) / np.sqrt(np.float32(stop - start))
            for event in range(start - offset, stop - offset):
                event_steps[event] = step
                target_weights[event] = weight
            step_users[step] = user
            positions[step] = (step - first_step) % history
            step += 1
            start = stop
        if step > first_step:
            user += 1
    return step


class QueryBatch(NamedTuple):
    """Whole histories, of which only the last step's output is needed."""

    query_indices: np.ndarray  # (queries,)
    batch: SequenceBatch
    output_steps: np.ndarray  # (queries,): each query's last step in `batch`


def iter_query_batches(
    events: Sequences, history: int, max_events: int, event_types: EventTypes | None = None
) -> Iterator[QueryBatch]:
    """Yield the non-empty rows of `events`, cut to their last `history` steps."""
    events = events.select_last_steps(history)
    nonempty_rows = np.flatnonzero(np.diff(events.offsets))
    if not len(nonempty_rows):
        return
    boundaries = np.flatnonzero(np.diff(events.offsets[nonempty_rows] // max_events)) + 1
    for rows in np.split(nonempty_rows, boundaries):
        start = events.offsets[rows[0]]
        stops = events.offsets[rows + 1]
        batch = build_batch(events, start, stops[-1], history, event_types)
        yield QueryBatch(rows, batch, batch.event_steps[stops - start - 1])


class EventRange(NamedTuple):
    """A chunk of one epoch, which a trainer cuts into batches."""

    events: Sequences  # of the whole epoch
    start: int
    stop: int


class SequenceSampler:
    """Yields the users in a new random order each epoch. A chunk may end inside a history."""

    def __init__(
        self, interactions: Interactions, seed: int, column_names: Collection[str] = ()
    ) -> None:
        self._sequences = interactions.get_sequences(column_names).select_columns(column_names)
        self._seed = seed
        self.examples_per_epoch = len(self._sequences.items)

    def iter_epoch(self, iter_epoch: int, chunk_size: int) -> Iterator[EventRange]:
        rng = np.random.default_rng(derive_seed(self._seed, SHUFFLE_STREAM, iter_epoch))
        users = rng.permutation(len(self._sequences.offsets) - 1)
        events = self._sequences.gather_shuffled(
            users, derive_seed(self._seed, TIE_STREAM, iter_epoch)
        )
        for start in range(0, self.examples_per_epoch, chunk_size):
            yield EventRange(events, start, min(start + chunk_size, self.examples_per_epoch))


class MicroBatch(NamedTuple):
    start: int
    stop: int
    rng_key: int  # of the negatives; each dropout layer takes the next integer


def count_micro_batches(batch_size: int) -> int:
    """Return the number of micro-batches on a CPU. It never depends on the thread count."""
    return max(1, round(batch_size / MICRO_BATCH_EVENTS))


def split_into_batches(
    chunk: EventRange, first_step: int, batch_count: int, micro_batch_count: int, seed: int
) -> Iterator[list[MicroBatch]]:
    """Yield the non-empty micro-batches of each optimizer step in `chunk`."""
    base_key = derive_seed(seed, BATCH_STREAM)
    boundary_count = batch_count * micro_batch_count + 1
    boundaries = np.linspace(chunk.start, chunk.stop, boundary_count).astype(int).tolist()
    for batch_index in range(batch_count):
        step_key = base_key + ((first_step + batch_index + 1) << 40)
        first = batch_index * micro_batch_count
        yield [
            MicroBatch(start, stop, (step_key + (start << 8)) % 2**62)
            for start, stop in pairwise(boundaries[first : first + micro_batch_count + 1])
            if start < stop
        ]
