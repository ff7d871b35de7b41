"""Build a segmentation by its name, from a run's split and its source."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from ncf.core.arrow import get_column
from ncf.core.csr import sort_unique
from ncf.core.settings import Params, load_settings
from ncf.data.schema import ITEM, USER
from ncf.data.split_files import TRAINING_SPLITS, read_periods
from ncf.results.segmentation import BUILT_IN_SEGMENTS, USER_ACTIVITY, Segmentation, group_counts

if TYPE_CHECKING:
    from ncf.ingest.extra_columns import ExtraColumnReader


class Segmenter:
    """Segments the held-out items of the split in `data_directory`.

    `params` has the `source` block. `setting_label` names the origin of a segment's name in errors.
    The source's readers are imported only for a column, so the built-in segments stay cheap.
    """

    def __init__(
        self, data_directory: Path, params: Params, setting_label: str = "evaluate.segments"
    ) -> None:
        self._data_directory = data_directory
        self._params = params
        self._setting_label = setting_label

    def build_segmentation(self, name: str, split_name: str, ranks: pa.Table) -> Segmentation:
        """Return masks of the rows of `ranks`. They hold for every model and seed of the split."""
        if name not in BUILT_IN_SEGMENTS:
            from ncf.results.column_segments import build_column_segmentation

            return build_column_segmentation(
                name, self._reader, self._data_directory, split_name, ranks
            )
        id_column = USER if name == USER_ACTIVITY else ITEM
        numbers = get_column(ranks, id_column)
        earlier_events = read_periods(
            self._data_directory, TRAINING_SPLITS[split_name], [id_column], all_types=True
        )
        counts = np.bincount(get_column(earlier_events, id_column), minlength=numbers.max() + 1)
        # A user with a large basket must not fill a range of activity alone.
        balanced_numbers = sort_unique(numbers) if name == USER_ACTIVITY else numbers
        masks = group_counts(counts[numbers], counts[balanced_numbers])
        return Segmentation(name, BUILT_IN_SEGMENTS[name], masks)

    @cached_property
    def _reader(self) -> "ExtraColumnReader":
        from ncf.ingest.extra_columns import ExtraColumnReader
        from ncf.ingest.settings import SourceSettings

        return ExtraColumnReader(
            load_settings(self._params, "source", SourceSettings), self._setting_label
        )
