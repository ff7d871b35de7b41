"""An external model that looks its scores up in a file of recommendation lists."""

import numpy as np
import pyarrow as pa

from ncf.core.csr import (
    compute_indptr,
    compute_pair_keys,
    expand_csr_rows,
    extract_items,
    extract_users,
    find_sorted,
    sort_unique,
)
from ncf.core.errors import UserError
from ncf.data.dataset import Candidates, Dataset
from ncf.data.histories import Interactions
from ncf.data.split_files import TRAINING_SPLITS
from ncf.external.model import ExternalModel
from ncf.external.pair_keys import compute_candidate_keys, compute_negative_keys
from ncf.external.split_tables import DatasetWithIds
from ncf.ingest.ids import IdColumn
from ncf.ingest.rankings import ExternalRanking
from ncf.protocol.metrics import UNLIMITED_DEPTH
from ncf.serving.id_index import UNKNOWN, IdIndex


class ListModel(ExternalModel):
    """Scores a listed pair by its order in the user's list, from 1 up, and any other pair as 0."""

    scores_candidates = False  # whether the file was made by scoring the sampled candidates

    def __init__(
        self, ranking: ExternalRanking, dataset_with_ids: DatasetWithIds, split_name: str
    ) -> None:
        dataset = dataset_with_ids.dataset
        self._shape = dataset.id_map.shape
        candidates = dataset.read_candidates(split_name)
        user_ids = dataset_with_ids.user_ids
        item_ids = dataset_with_ids.item_ids[: candidates.item_count]

        # Each of these has one element for each row of the file.
        users = _find_indices(ranking.user, user_ids, "user", ranking.label)
        items = _find_indices(ranking.item, item_ids, "item", ranking.label)
        is_evaluated = np.isin(users, candidates.users)
        is_in_catalog = items != UNKNOWN
        if not is_evaluated.any():
            raise _build_no_match_error(ranking.user, user_ids, "user", ranking.label, split_name)
        if not is_in_catalog.any():
            raise _build_no_match_error(ranking.item, item_ids, "item", ranking.label, split_name)

        # A CSR matrix of users by items, whose entries are sorted by pair key.
        keep_mask = is_evaluated & is_in_catalog
        pair_keys = compute_pair_keys(users, items)[keep_mask]
        scores = _compute_dense_ranks(pair_keys, ranking.score[keep_mask])
        self._pair_keys, self._scores = _sort_and_deduplicate(
            pair_keys, scores, dataset_with_ids, ranking.label
        )
        self._items = extract_items(self._pair_keys)
        list_lengths = np.bincount(extract_users(self._pair_keys), minlength=self._shape.users)
        self._indptr = compute_indptr(list_lengths)

        # An item outside the catalog still occupies a position in its list.
        file_keys = sort_unique(compute_pair_keys(users, ranking.item.codes)[is_evaluated])
        max_list_length = int(np.bincount(extract_users(file_keys)).max())
        self._infer_depths(dataset, split_name, candidates, max_list_length)

        self.warnings = []
        missing_user_count = np.count_nonzero(list_lengths[candidates.users] == 0)
        if missing_user_count:
            self.warnings.append(
                f"{missing_user_count:,} evaluated user(s) have no list, and count as misses"
            )
        skipped_row_count = np.count_nonzero(~is_in_catalog)
        if skipped_row_count:
            self.warnings.append(
                f"{skipped_row_count:,} row(s) name an item outside the catalog, and are skipped"
            )

    def is_ranked(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        return find_sorted(self._pair_keys, compute_pair_keys(users, items)) >= 0

    def score_pairs(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        entry_indices = find_sorted(self._pair_keys, compute_pair_keys(users, items))
        return np.where(entry_indices < 0, 0, self._scores[entry_indices])

    def score_catalogue(self, users: np.ndarray) -> np.ndarray:
        scores = np.zeros((len(users), self._shape.items), np.float32)
        batch_indices, entry_indices = expand_csr_rows(self._indptr, users)
        scores[batch_indices, self._items[entry_indices]] = self._scores[entry_indices]
        return scores

    def _infer_depths(
        self, dataset: Dataset, split_name: str, candidates: Candidates, max_list_length: int
    ) -> None:
        """Set `depths` and `scores_candidates` from the pairs that the file lists.

        A full metric at K needs the best K of all items, and a sampled one needs K of the user's
        negatives.
        """
        has_list = np.diff(self._indptr)[candidates.users] > 0
        users = candidates.users[has_list]
        # Each of these has the shape (users,).
        list_lengths = np.diff(self._indptr)[users]
        held_out_counts = np.diff(candidates.held_out_indptr)[has_list]
        negative_counts = np.diff(candidates.negative_indptr)[has_list]
        listed_negative_counts = self._count_listed_negatives(candidates)[users]
        history = dataset.read_history(split_name)
        rankable_counts = self._count_rankable_items(history, candidates)[users]
        unsampled_counts = rankable_counts - negative_counts

        # Scores for the candidates alone would look like top lists that always contain the
        # held-out item. They list far more of the negatives than of the other items.
        non_candidate_keys = self._find_non_candidate_keys(dataset)
        if (unsampled_counts > held_out_counts + 1).any():
            negative_fraction = listed_negative_counts.sum() / max(1, negative_counts.sum())
            unsampled_fraction = len(non_candidate_keys) / unsampled_counts.sum()
            self.scores_candidates = bool(negative_fraction > max(0.5, 2 * unsampled_fraction))

        if self.scores_candidates:
            sampled_depth = UNLIMITED_DEPTH
            full_depth = int(np.bincount(extract_users(non_candidate_keys)).max(initial=0))
        else:
            is_incomplete = listed_negative_counts < negative_counts
            sampled_depth = int(listed_negative_counts[is_incomplete].min(initial=UNLIMITED_DEPTH))
            lists_all_items = (list_lengths >= rankable_counts).all()
            full_depth = UNLIMITED_DEPTH if lists_all_items else max_list_length
        self.depths = {"sampled": sampled_depth, "full": full_depth}
        if history.repeats:
            self.depths["unseen"] = self._compute_unseen_depth(history, full_depth)

    def _compute_unseen_depth(self, history: Interactions, full_depth: int) -> int:
        """Return the depth that every list retains once its user's seen items are removed."""
        if full_depth == UNLIMITED_DEPTH:
            return full_depth
        seen_keys = sort_unique(compute_pair_keys(history.user, history.item))
        listed_keys = self._pair_keys[find_sorted(seen_keys, self._pair_keys) >= 0]
        return max(0, full_depth - int(np.bincount(extract_users(listed_keys)).max(initial=0)))

    def _count_listed_negatives(self, candidates: Candidates) -> np.ndarray:
        """Return, for every user index, how many of the user's negatives the file lists."""
        negative_keys = compute_negative_keys(candidates)
        listed_keys = negative_keys[find_sorted(self._pair_keys, negative_keys) >= 0]
        return np.bincount(extract_users(listed_keys), minlength=self._shape.users)

    def _count_rankable_items(self, history: Interactions, candidates: Candidates) -> np.ndarray:
        """Return, for every user index, how many items compete in the full ranking."""
        item_count = candidates.item_count or self._shape.items
        if history.repeats:
            return np.full(self._shape.users, item_count)
        return item_count - np.diff(history.histories.offsets)

    def _find_non_candidate_keys(self, dataset: Dataset) -> np.ndarray:
        """Return the listed pairs that are candidates of neither validation nor test."""
        is_non_candidate = np.ones(len(self._pair_keys), bool)
        for split_name in TRAINING_SPLITS:
            candidate_keys = compute_candidate_keys(dataset.read_candidates(split_name))
            is_non_candidate &= find_sorted(candidate_keys, self._pair_keys) < 0
        return self._pair_keys[is_non_candidate]


def _find_indices(
    column: IdColumn, known_ids: pa.ChunkedArray, field_name: str, file_label: str
) -> np.ndarray:
    """Return the index in `known_ids` of each row's id, or UNKNOWN."""
    id_index = IdIndex(known_ids, field_name)
    return id_index.find_round_tripped_indices(column.unique_ids, file_label)[column.codes]


def _build_no_match_error(
    column: IdColumn, known_ids: pa.ChunkedArray, field_name: str, file_label: str, split_name: str
) -> UserError:
    return UserError(
        f"No {field_name} of {file_label} is in the {split_name} split: it has ids like "
        f"{column.unique_ids[0].as_py()!r}, and the source has ids like {known_ids[0].as_py()!r}. "
        "Use the ids that `ncf split` writes."
    )


def _compute_dense_ranks(pair_keys: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return each score's ascending dense rank among its user's scores, starting at 1.

    The ranks are exact in float32, where the scores themselves could round into ties.
    """
    users = extract_users(pair_keys)
    global_ranks = np.unique(scores, return_inverse=True)[1]
    unique_keys, positions = np.unique(compute_pair_keys(users, global_ranks), return_inverse=True)
    user_starts = compute_indptr(np.bincount(extract_users(unique_keys)))
    return (1 + positions - user_starts[users]).astype(np.float32)


def _sort_and_deduplicate(
    pair_keys: np.ndarray, scores: np.ndarray, dataset_with_ids: DatasetWithIds, file_label: str
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted unique keys and their scores. Raise UserError if a pair has two scores."""
    order = np.argsort(pair_keys)
    pair_keys = pair_keys[order]
    scores = scores[order]
    is_duplicate = np.append(False, pair_keys[1:] == pair_keys[:-1])
    conflicting_keys = pair_keys[is_duplicate & (scores != np.roll(scores, 1))]
    if len(conflicting_keys):
        user_id = dataset_with_ids.user_ids[int(extract_users(conflicting_keys)[0])].as_py()
        item_id = dataset_with_ids.item_ids[int(extract_items(conflicting_keys)[0])].as_py()
        raise UserError(
            f"{file_label} ranks item {item_id!r} twice for user {user_id!r}. If it holds lists "
            "for both validation and test, add a column `part`."
        )
    return pair_keys[~is_duplicate], scores[~is_duplicate]
