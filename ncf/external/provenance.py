"""Reject external lists that are unchanged although the data they were made from has changed.

Lists do not say what their model was trained on, so the split is recorded when they are first
evaluated. The record is kept twice. The project's copy is in git, and so reaches clones and queued
experiments. The copy in the user's state directory survives a checkout of an earlier commit, which
restores the split and the project's record, but not a lists file that git ignores.
"""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from platformdirs import user_state_path

from ncf.core.csr import extract_items, extract_users
from ncf.core.errors import UserError
from ncf.core.files import read_json, write_atomically, write_json
from ncf.external.pair_keys import compute_candidate_keys
from ncf.external.split_tables import DatasetWithIds
from ncf.ingest.rankings import ExternalRanking
from ncf.preprocessing.catalog import hash_ids

RECORD_DIRECTORY = Path("metrics/outside")
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)

# The keys of a stored record.
LISTS_KEY = "lists"
TRAINING_PAIRS_KEY = "training_pairs"
CANDIDATES_KEY = "candidates"


class ListsRecord(NamedTuple):
    """Digests over the source's ids, which ignore row order, indices and file format."""

    lists_digest: str
    training_digest: str  # of the user-item pairs that a model may train on, or read as history
    candidates_digest: str | None  # None unless the lists score the sampled candidates


def verify_lists(
    ranking: ExternalRanking,
    dataset_with_ids: DatasetWithIds,
    split_name: str,
    scores_candidates: bool,
) -> ListsRecord:
    """Return the record of `ranking`, or raise UserError if it was made for other data."""
    current = _build_record(ranking, dataset_with_ids, split_name)
    project_root = dataset_with_ids.dataset.directory.parent
    previous_records = _find_records(current.lists_digest, split_name, project_root)
    if not previous_records:
        return current if scores_candidates else current._replace(candidates_digest=None)
    record = next(iter(previous_records.values()))
    if record.training_digest != current.training_digest:
        cause = "the interactions that a model may train on"
    elif record.candidates_digest not in (None, current.candidates_digest):
        cause = "the sampled candidates that they score"
    else:
        return record
    raise UserError(
        f"The {split_name} lists in {ranking.label} were made for another split: they are "
        f"unchanged since they were first evaluated, but {cause} have changed. Run `ncf split` "
        "and make the lists again, or restore the earlier params and data. If they are valid for "
        f"this split too, delete {' and '.join(map(str, previous_records))}."
    )


def write_records(name: str, records: Mapping[str, ListsRecord], project_root: Path) -> None:
    """Store the record of each split name for the external model `name`."""
    content = {split_name: _serialize_record(record) for split_name, record in records.items()}
    write_json(content, get_record_path(name, project_root))
    for split_name, record in records.items():
        path = _get_state_path(record.lists_digest, split_name)
        # With a read-only home directory, the project's record still applies.
        with suppress(OSError), write_atomically(path) as temporary_path:
            write_json({split_name: _serialize_record(record)}, temporary_path)


def get_record_path(name: str, project_root: Path) -> Path:
    return project_root / RECORD_DIRECTORY / f"{name}.json"


def _serialize_record(record: ListsRecord) -> dict[str, str | None]:
    return {
        LISTS_KEY: record.lists_digest,
        TRAINING_PAIRS_KEY: record.training_digest,
        CANDIDATES_KEY: record.candidates_digest,
    }


def _get_state_path(lists_digest: str, split_name: str) -> Path:
    return user_state_path("ncf") / "lists" / f"{split_name}-{lists_digest}.json"


def _find_records(
    lists_digest: str, split_name: str, project_root: Path
) -> dict[Path, ListsRecord]:
    """Return the records of these lists by path, the project's first, under any model name."""
    paths = sorted((project_root / RECORD_DIRECTORY).glob("*.json"))
    with suppress(OSError):
        state_path = _get_state_path(lists_digest, split_name)
        if state_path.exists():
            paths.append(state_path)
    records = {}
    for path in paths:
        try:
            fields = read_json(path).get(split_name)
            if fields and fields[LISTS_KEY] == lists_digest:
                records[path] = ListsRecord(
                    lists_digest, fields[TRAINING_PAIRS_KEY], fields[CANDIDATES_KEY]
                )
        except (UserError, AttributeError, KeyError, TypeError):
            raise UserError(
                f"{path} is not a valid record of external lists. Restore it, or delete it."
            ) from None
    return records


def _build_record(
    ranking: ExternalRanking, dataset_with_ids: DatasetWithIds, split_name: str
) -> ListsRecord:
    user_hashes = hash_ids(dataset_with_ids.user_ids)
    item_hashes = hash_ids(dataset_with_ids.item_ids)
    history = dataset_with_ids.dataset.read_history(split_name).all_events
    candidate_keys = compute_candidate_keys(dataset_with_ids.dataset.read_candidates(split_name))
    return ListsRecord(
        lists_digest=_compute_digest(
            hash_ids(ranking.user.unique_ids)[ranking.user.codes],
            hash_ids(ranking.item.unique_ids)[ranking.item.codes],
            ranking.score.astype(np.float64).view(np.uint64),
        ),
        training_digest=_compute_digest(user_hashes[history.user], item_hashes[history.item]),
        candidates_digest=_compute_digest(
            user_hashes[extract_users(candidate_keys)], item_hashes[extract_items(candidate_keys)]
        ),
    )


def _compute_digest(*columns: np.ndarray) -> str:
    """Return a digest of the rows of these uint64 columns, in any order."""
    row_hashes = np.zeros(len(columns[0]), "<u8")
    for values in columns:
        row_hashes *= HASH_MULTIPLIER
        row_hashes ^= values
    row_hashes.sort()
    return hashlib.sha256(row_hashes.data).hexdigest()[:32]
