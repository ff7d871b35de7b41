"""The metadata of an encoder's input rows, and the operations that need it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ncf.core.errors import UserError
from ncf.data.schema import EVENT, TIME
from ncf.training.sequences.numba.dropout import create_dropout_scales

GROUP_LENGTH_LIMITS = (8, 16, 32, 64, 96, 128, 160, 256, 512)


class SegmentShape(NamedTuple):
    """Upper bounds on a batch's segments. A segment is a run of steps that starts at position 0."""

    count: int  # type: ignore[assignment]
    length: int


def measure_segments(positions: np.ndarray) -> SegmentShape:
    return SegmentShape(int(np.count_nonzero(positions == 0)), int(positions.max()) + 1)


@dataclass
class Steps:
    """Each row of the input is one step, and the steps of a segment are adjacent."""

    position: Tensor  # (steps,): the number of earlier steps in the same segment
    is_ordered: bool  # if false, the steps are in a random order
    segment_shape: SegmentShape  # on the host, so that no shape waits for the device
    output_steps: Tensor | None = None  # the steps whose outputs are used, if not all
    rng_key: int | None = None  # None switches dropout off
    # The model's `event_columns`, each of shape (events,). Padding events have the value 0.
    columns: Mapping[str, Tensor] = field(default_factory=dict)
    event_steps: Tensor | None = None  # (events,): each event's step; None if each event is a step
    items: Tensor | None = None  # (events,): catalog indices. Padding events repeat real ones.
    # The last two are None without event types.
    type_fractions: Tensor | None = None  # (steps, 2 * types): of each step, then of the next
    type_vectors: Tensor | None = None  # (steps, the encoder's `type_vector_width`), if it has one

    @property
    def event_types(self) -> Tensor | None:
        """Each event's index into the sorted type names, (events,), or None without types."""
        return self.columns[EVENT].long() if EVENT in self.columns else None

    @property
    def times(self) -> Tensor:
        """Each event's timestamp as float64, (events,)."""
        if TIME not in self.columns:
            raise UserError(
                "The encoder reads steps.times, but the model does not declare that column. "
                f"Pass event_columns=[{TIME!r}] to SequenceModel."
            )
        return self.columns[TIME]

    @cached_property
    def restarts(self) -> Tensor:
        """Whether each step starts a segment, (steps,)."""
        return self.position == 0

    def sum_events(self, x: Tensor) -> Tensor:
        """Turn (events, ...) into (steps, ...), by summing the events of each step."""
        if self.event_steps is None:
            return x
        return x.new_zeros(len(self.position), *x.shape[1:]).index_add(0, self.event_steps, x)

    def dropout(self, x: Tensor, rate: float) -> Tensor:
        """Apply dropout. On a CPU it draws from a counter, so threads share no generator."""
        if self.rng_key is None:
            return x
        self.rng_key += 1
        if not rate:
            return x
        if not x.is_cpu:
            return nn.functional.dropout(x, rate)
        scales = create_dropout_scales(x.numel(), rate, self.rng_key)
        return x * torch.from_numpy(scales).view(x.shape)

    def outputs(self, x: Tensor) -> Tensor:
        """Return the rows that are used. Call it once no row needs another, to save work."""
        if self.output_steps is None or len(x) < len(self.position):
            return x
        return x.index_select(0, self.output_steps)

    def padded(self, x: Tensor) -> Tensor:
        """Turn (steps, ...) into (segments, length, ...), with zeros after each segment's end."""
        count, length = self.segment_shape
        zeros = x.new_zeros(count * length, *x.shape[1:])
        return zeros.index_copy_(0, self._padded_indices, x).unflatten(0, (count, length))

    def packed(self, x: Tensor) -> Tensor:
        """Invert `padded`."""
        return x.flatten(0, 1).index_select(0, self._padded_indices)

    def map_segments(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """Return packed(function(padded(x))), for a causal function that treats segments alike.

        On a CPU it is called once for each group of segments of similar length, to pad less.
        """
        if not x.is_cpu:
            return self.packed(function(self.padded(x)))
        shapes, indices = self._length_groups
        sizes = [count * length for count, length in shapes]
        groups = x.new_zeros(sum(sizes), *x.shape[1:]).index_copy_(0, indices, x).split(sizes)
        outputs = [
            function(group.unflatten(0, shape)).flatten(0, 1)
            for group, shape in zip(groups, shapes, strict=True)
        ]
        return torch.cat(outputs).index_select(0, indices)

    @cached_property
    def _length_groups(self) -> tuple[list[SegmentShape], Tensor]:
        """The shape of each group, and the index of each step in the concatenated groups."""
        positions = self.position.numpy()
        lengths = np.diff(np.flatnonzero(positions == 0), append=len(positions))
        group_keys = np.searchsorted(GROUP_LENGTH_LIMITS, lengths)
        starts = np.empty(len(lengths), np.int64)
        shapes = []
        offset = 0
        for key in np.unique(group_keys):
            members = np.flatnonzero(group_keys == key)
            length = int(lengths[members].max())
            starts[members] = offset + length * np.arange(len(members))
            shapes.append(SegmentShape(len(members), length))
            offset += length * len(members)
        return shapes, torch.from_numpy(starts.repeat(lengths) + positions)

    @cached_property
    def _padded_indices(self) -> Tensor:
        return (self.restarts.cumsum(0) - 1) * self.segment_shape.length + self.position
