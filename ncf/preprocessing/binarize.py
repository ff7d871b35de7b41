"""Keep the positive events: the first of each (user, item) pair, or its repeats too.

With event types, this applies to the targets. Of the others, only exact duplicates are dropped.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
import pyarrow as pa
from pydantic import Field

from ncf.core.arrow import build_table, compute_table_pair_keys, filter_rows, get_column, to_arrow
from ncf.core.errors import UserError
from ncf.core.files import read_json, read_table, write_json, write_table
from ncf.core.progress import format_dropped_counts
from ncf.core.settings import Params, Settings, load_settings
from ncf.data.duplicates import mark_duplicates
from ncf.data.event_types import TYPE_NAMES_KEY, EventTypes, mark_target_rows
from ncf.data.metadata_keys import (
    BINARIZE_METADATA_FILE,
    REINDEX_METADATA_FILE,
    BinarizeKey,
    DropReason,
)
from ncf.data.schema import EVENT, IS_TARGET, ITEM, RATING, TIME, USER
from ncf.ingest.settings import SourceSettings, StringList
from ncf.preprocessing.targets import NO_TYPES_MESSAGE, count_event_types, resolve_event_types

REPEATS_NOTICE_FRACTION = 0.03  # of the positive rows; dropping more repeats prints a notice


class BinarizeSettings(Settings):
    targets: Annotated[StringList, Field(min_length=1)] | None = None
    threshold: float = 0
    repeats: Literal["drop", "keep"] = "drop"
    min_user_interactions: int = Field(1, ge=1)
    min_item_interactions: int = Field(1, ge=1)

    def check_against(self, params: Params) -> None:
        # The converse is left to the stage, whose message lists the log's types.
        if self.targets and not load_settings(params, "source", SourceSettings).has_event_types:
            raise UserError(NO_TYPES_MESSAGE)

    def to_metadata(self) -> dict[str, object]:
        """The split reads these back, to apply the minimum counts again after `test_until`."""
        metadata: dict[str, object] = {
            BinarizeKey.THRESHOLD: self.threshold,
            BinarizeKey.REPEATS: self.repeats,
        }
        if self.min_user_interactions > 1:
            metadata[BinarizeKey.MIN_USER_INTERACTIONS] = self.min_user_interactions
        if self.min_item_interactions > 1:
            metadata[BinarizeKey.MIN_ITEM_INTERACTIONS] = self.min_item_interactions
        return metadata

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, Any]) -> Self:
        return cls(
            threshold=metadata[BinarizeKey.THRESHOLD],
            repeats=metadata[BinarizeKey.REPEATS],
            min_user_interactions=metadata.get(BinarizeKey.MIN_USER_INTERACTIONS, 1),
            min_item_interactions=metadata.get(BinarizeKey.MIN_ITEM_INTERACTIONS, 1),
        )


class BinarizeResult(NamedTuple):
    interactions: pa.Table
    users: pa.Table  # the remaining users, in ascending order
    items: pa.Table  # the remaining items, in ascending order: the catalog
    metadata: dict[str, Any]


def binarize_interactions(
    interactions: pa.Table,
    settings: BinarizeSettings,
    item_count: int = 0,
    type_names: Sequence[str] = (),
) -> BinarizeResult:
    """Return the positive rows. A dropped row counts as unseen, and an unrated row is positive.

    `item_count` includes the items that occur only among a given split's negatives. They stay.
    `type_names` are those of the column EVENT, if there is one.
    """
    event_types = resolve_event_types(interactions, type_names, settings.targets)
    if event_types:
        is_target = event_types.mark_targets(get_column(interactions, EVENT))
        interactions = interactions.append_column(IS_TARGET, to_arrow(is_target))
    is_target = mark_target_rows(interactions)
    user = get_column(interactions, USER)
    item = get_column(interactions, ITEM)
    keep_mask = ~(get_column(interactions, RATING) <= settings.threshold)  # true for NaN
    keep_mask |= ~is_target
    if not keep_mask.any(where=is_target):
        raise UserError(
            f"No rating is above binarize.threshold ({settings.threshold:g}). Lower the threshold."
        )
    dropped_counts = {DropReason.RATING_NOT_ABOVE_THRESHOLD: int((~keep_mask).sum())}

    keeps_repeats = settings.repeats == "keep"
    duplicate_rows = _find_duplicate_rows(interactions, keep_mask & is_target, keeps_repeats)
    keep_mask[duplicate_rows] = False
    reason = DropReason.REPEATED_PAIR_AT_ONE_TIME if keeps_repeats else DropReason.REPEATED_PAIR
    dropped_counts[reason] = len(duplicate_rows)
    if event_types:
        duplicate_rows = _find_duplicate_non_targets(interactions, is_target)
        keep_mask[duplicate_rows] = False
        dropped_counts[DropReason.REPEATED_NON_TARGET] = len(duplicate_rows)

    dropped_counts |= apply_minimum_counts(interactions, keep_mask, settings)
    if not keep_mask.any(where=is_target):
        raise UserError(
            f"No rows remain with binarize.min_user_interactions {settings.min_user_interactions} "
            f"and binarize.min_item_interactions {settings.min_item_interactions}. Lower them."
        )

    positives = filter_rows(interactions, keep_mask)
    users = np.flatnonzero(np.bincount(user[keep_mask])).astype(np.int32)
    items = np.flatnonzero(np.bincount(item[keep_mask])).astype(np.int32)
    if settings.min_item_interactions == 1:
        items = np.append(items, np.arange(item.max() + 1, item_count, dtype=np.int32))
    metadata: dict[str, Any] = {
        BinarizeKey.DROPPED: dropped_counts,
        BinarizeKey.USER_COUNT: len(users),
        BinarizeKey.ITEM_COUNT: len(items),
        BinarizeKey.INTERACTION_COUNT: len(positives),
        **settings.to_metadata(),
    }
    if event_types:
        metadata |= event_types.to_metadata()
        metadata[BinarizeKey.ROW_COUNT_BY_TYPE] = count_event_types(positives, type_names)
    return BinarizeResult(positives, build_table(user=users), build_table(item=items), metadata)


def _find_duplicate_rows(
    interactions: pa.Table, keep_mask: np.ndarray, keeps_repeats: bool
) -> np.ndarray:
    """Return the kept rows that duplicate an earlier one, so a later row never changes the past."""
    # Sorting in place is much faster than argsort, and most logs have no repeated pair.
    sorted_pairs = _compute_kept_pair_keys(interactions, keep_mask)
    sorted_pairs.sort()
    equals_next = sorted_pairs[1:] == sorted_pairs[:-1]
    del sorted_pairs
    if not equals_next.any():
        return np.empty(0, np.int64)
    pairs = _compute_kept_pair_keys(interactions, keep_mask)
    repeated = np.argsort(pairs)[np.append(equals_next, False) | np.append(False, equals_next)]
    repeated.sort()
    row_indices = np.flatnonzero(keep_mask)[repeated]
    pairs = pairs[repeated]
    time = get_column(interactions, TIME)[row_indices]
    order = np.lexsort((time, pairs))
    return row_indices[order[mark_duplicates(pairs[order], time[order], keeps_repeats)]]


def _find_duplicate_non_targets(interactions: pa.Table, is_target: np.ndarray) -> np.ndarray:
    """Return the non-targets that have the user, item, type and time of an earlier row."""
    codes = get_column(interactions, EVENT)
    duplicate_rows = [
        _find_duplicate_rows(interactions, codes == code, keeps_repeats=True)
        for code in np.unique(codes[~is_target])
    ]
    return np.concatenate([np.empty(0, np.int64), *duplicate_rows])


def _compute_kept_pair_keys(interactions: pa.Table, keep_mask: np.ndarray) -> np.ndarray:
    pairs = compute_table_pair_keys(interactions)
    return pairs if keep_mask.all() else pairs[keep_mask]


def apply_minimum_counts(
    interactions: pa.Table, keep_mask: np.ndarray, settings: BinarizeSettings
) -> dict[str, int]:
    """Reduce `keep_mask` in place to the k-core, and return the dropped row count by reason.

    Only targets count. A user or an item with too few loses its rows of every type.
    """
    user = get_column(interactions, USER)
    item = get_column(interactions, ITEM)
    is_target = mark_target_rows(interactions)
    filters = {
        DropReason.USER_BELOW_MINIMUM: (user, settings.min_user_interactions),
        DropReason.ITEM_BELOW_MINIMUM: (item, settings.min_item_interactions),
    }
    dropped_counts = dict.fromkeys(filters, 0)
    previous_counts = None
    while dropped_counts != previous_counts:
        previous_counts = dict(dropped_counts)
        for reason, (numbers, minimum) in filters.items():
            if minimum > 1:
                counts = np.bincount(numbers[keep_mask & is_target], minlength=numbers.max() + 1)
                drop_mask = keep_mask & (counts < minimum)[numbers]
                keep_mask &= ~drop_mask
                dropped_counts[reason] += int(drop_mask.sum())
    return dropped_counts


def format_repeats_notice(metadata: Mapping[str, Any]) -> list[str]:
    """Return one line if binarize dropped many repeats, and otherwise none."""
    repeat_count = metadata[BinarizeKey.DROPPED].get(DropReason.REPEATED_PAIR, 0)
    kept_count = metadata[BinarizeKey.INTERACTION_COUNT]
    unit = "rows"
    if event_types := EventTypes.from_metadata(metadata):
        counts = metadata[BinarizeKey.ROW_COUNT_BY_TYPE]
        kept_count = sum(counts[name] for name in event_types.targets)
        unit = "targets"
    fraction = repeat_count / (repeat_count + kept_count)
    if fraction <= REPEATS_NOTICE_FRACTION:
        return []
    return [
        f"Only first purchases count: {repeat_count:,} repeats ({fraction:.0%} of the {unit}) "
        "were dropped. To predict the next order, set `repeats: keep` under `binarize` in "
        "params.yaml."
    ]


def _format_type_counts(metadata: Mapping[str, Any]) -> list[str]:
    """Return a line with the kept rows of each event type, if there are types."""
    event_types = EventTypes.from_metadata(metadata)
    if not event_types:
        return []
    return [
        f"  {count:,} {name!r}: {'a target' if name in event_types.targets else 'history only'}"
        for name, count in metadata[BinarizeKey.ROW_COUNT_BY_TYPE].items()
    ]


def write_binarized(settings: BinarizeSettings, data_directory: Path) -> str:
    """Write the binarize stage's outputs, and return its summary."""
    given_negatives = read_table(data_directory / "reindexed/negatives.parquet", [ITEM])
    item_count = int(get_column(given_negatives, ITEM).max(initial=-1)) + 1
    type_names = read_json(data_directory / REINDEX_METADATA_FILE).get(TYPE_NAMES_KEY, ())
    # No local holds the input table, so that it is freed before the outputs are written.
    result = binarize_interactions(
        read_table(data_directory / "reindexed/interactions.parquet"),
        settings,
        item_count,
        type_names,
    )
    write_table(result.interactions, data_directory / "binarized/interactions.parquet")
    write_table(result.users, data_directory / "binarized/users.parquet")
    write_table(result.items, data_directory / "binarized/items.parquet")
    write_json(result.metadata, data_directory / BINARIZE_METADATA_FILE)
    lines = [f"{len(result.interactions):,} rows kept", *_format_type_counts(result.metadata)]
    lines += format_dropped_counts(result.metadata[BinarizeKey.DROPPED])
    lines += format_repeats_notice(result.metadata)
    return "\n".join(lines)
