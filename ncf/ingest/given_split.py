"""Read a given split from its train, validation and test files, and any listed negatives."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ncf.core.arrow import to_arrow, to_numpy
from ncf.core.csr import compute_pair_keys, find_sorted, sort_unique
from ncf.core.errors import UserError
from ncf.data.schema import GIVEN_TEST_COLUMN, GIVEN_VALIDATION_COLUMN, ITEM, TIME, USER
from ncf.ingest.event_log import EventLog, concatenate_logs
from ncf.ingest.events import read_events
from ncf.ingest.formats.input_files import describe_unread_files
from ncf.ingest.formats.text import read_text
from ncf.ingest.settings import SourceSettings
from ncf.ingest.split_files import SPLIT_WORD_PATTERNS, detect_split_names, reject_multiple_splits

MASK_COLUMNS = {"test": GIVEN_TEST_COLUMN, "validation": GIVEN_VALIDATION_COLUMN}  # by split name
# The file names and the line format of He et al. (2017).
TEST_SUFFIX = ".test.rating"
NEGATIVES_SUFFIX = ".test.negative"
NEGATIVES_LINE = re.compile(r"\s*\(\s*([^,\s]+)\s*,\s*([^)\s]+)\s*\)(.*)")


def read_given_split(paths: list[Path], settings: SourceSettings) -> EventLog:
    """Return the events of all splits, with a boolean column for each held-out split."""
    split_names = detect_split_names(paths)
    reject_multiple_splits(split_names)
    # The order is the same for every format, because binarize breaks ties between rows by it.
    split_order = list(SPLIT_WORD_PATTERNS)
    split_paths = sorted(split_names, key=lambda path: split_order.index(split_names[path]))
    logs = _read_logs(split_paths, settings)
    combined_log = concatenate_logs(logs)

    events = combined_log.events
    file_row_counts = [len(log.events) for log in logs.values()]
    for split_name, column_name in MASK_COLUMNS.items():
        if split_name in split_names.values():
            mask = np.repeat([split_names[path] == split_name for path in logs], file_row_counts)
            events = events.append_column(column_name, to_arrow(mask))
    split_row_counts: Counter[str] = Counter()
    for path, log in logs.items():
        split_row_counts[split_names[path]] += len(log.events)

    test_path = split_paths[-1]
    negatives_path = test_path.with_name(
        test_path.name.removesuffix(TEST_SUFFIX) + NEGATIVES_SUFFIX
    )
    negatives = None
    if negatives_path in paths:
        negatives = _read_negatives(negatives_path, logs[test_path].events, settings)

    file_labels = ", ".join(f"{path.name} ({split_names[path]})" for path in split_paths)
    unread_paths = [path for path in paths if path not in split_names and path != negatives_path]
    messages = [
        *combined_log.messages,
        f"This source has a predefined split, which split.method: given uses: {file_labels}.",
        *describe_unread_files(unread_paths),
    ]
    if not settings.has_event_types:  # a view in one split and a purchase in another are expected
        messages += _describe_overlaps(events, split_row_counts)
    return replace(
        combined_log,
        events=events,
        is_movielens=test_path.name.startswith("ml-"),
        negatives=negatives,
        messages=messages,
    )


def _read_logs(paths: list[Path], settings: SourceSettings) -> dict[Path, EventLog]:
    """Return the log of each of `paths`, of which the first is a training file."""
    logs = {}
    row_offset = 0
    for path in paths:
        log = read_events(path, settings, is_full_log=path == paths[0])
        if settings.is_in_file_order:  # the times are row indices, which continue across files
            time_index = log.events.column_names.index(TIME)
            times = pc.add(log.events[TIME], row_offset)
            log = replace(log, events=log.events.set_column(time_index, TIME, times))
        logs[path] = log
        row_offset += len(log.events)
    return logs


def _describe_overlaps(events: pa.Table, row_counts: Mapping[str, int]) -> list[str]:
    """Return a warning for each two splits that share (user, item) pairs.

    `row_counts` gives the number of rows of each split, in the order of `events`.
    """
    user_codes = to_numpy(pc.index_in(events[USER], pc.unique(events[USER])))
    item_codes = to_numpy(pc.index_in(events[ITEM], pc.unique(events[ITEM])))
    split_offsets = np.cumsum(list(row_counts.values()))[:-1]
    split_keys = np.split(compute_pair_keys(user_codes, item_codes), split_offsets)
    pairs = {name: sort_unique(keys) for name, keys in zip(row_counts, split_keys, strict=True)}
    warnings = []
    for earlier, later in combinations(pairs, 2):
        shared_count = np.count_nonzero(find_sorted(pairs[earlier], pairs[later]) >= 0)
        if shared_count:
            warnings.append(
                f"{shared_count:,} (user, item) pair(s) are in both the {earlier} and the {later} "
                "split. With binarize.repeats: drop, only the earliest row of a pair is kept, "
                f"which is the {earlier} row if the times are equal or absent."
            )
    return warnings


def _read_negatives(path: Path, test_events: pa.Table, settings: SourceSettings) -> pa.Table:
    """Return a (user, item) row for each listed negative.

    Each line of the file is `(user,held-out item)` followed by that user's negatives.
    """
    pending_pairs = set(
        zip(test_events[USER].to_pylist(), test_events[ITEM].to_pylist(), strict=True)
    )
    negatives_by_user: dict[str, list[str]] = {}
    lines = read_text(path, settings).data.decode().splitlines()
    for line_number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        match = NEGATIVES_LINE.match(line)
        if not match or match.group(1, 2) not in pending_pairs:
            raise UserError(
                f"{path}, line {line_number}: {line[:30]!r} does not start with a (user,item) of "
                f"the {TEST_SUFFIX} file. Use files of the same split."
            )
        user, held_out_item, negatives_text = match.groups()
        negatives = negatives_text.split()
        if negatives_by_user.setdefault(user, negatives) != negatives:
            raise UserError(
                f"{path}, line {line_number}: user {user} has two different lists of negatives. "
                "Give each user one list."
            )
        pending_pairs.remove((user, held_out_item))
    if pending_pairs:
        user, held_out_item = min(pending_pairs)
        raise UserError(f"{path} has no line for ({user},{held_out_item}). Add its negatives.")
    users = [user for user, negatives in negatives_by_user.items() for _ in negatives]
    items = [item for negatives in negatives_by_user.values() for item in negatives]
    return pa.table({USER: pa.array(users, pa.string()), ITEM: pa.array(items, pa.string())})
