"""Look up the indices of user or item ids, and suggest a known id for a misspelled one."""

import re
import string
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ncf.core.arrow import build_string_array, to_arrow, to_numpy
from ncf.core.csv_escaping import unescape_ids
from ncf.core.errors import UserError
from ncf.core.ids import find_ids, normalize_id, normalize_ids

UNKNOWN = -1  # the index of an id that is not known
UNKNOWN_SCALAR = to_arrow(np.array([UNKNOWN], np.int32))[0]  # Arrow imports pandas to convert an int
# Up to this many ids, a dictionary is faster than Arrow's pass over all the known ids.
MAX_DICTIONARY_LOOKUPS = 64
MAX_LOOKUPS_IN_BUILT_DICTIONARY = 4096
MAX_EXAMPLES = 5
MAX_EXAMPLE_LENGTH = 80
# The lengths of the ids for which a typo is considered.
TYPO_ID_LENGTHS = range(4, 64)
TYPO_ALPHABET = string.ascii_lowercase + string.digits


class IdIndex:
    """Maps ids to their indices in `ids`. `kind` is "user" or "item", for messages."""

    def __init__(self, ids: pa.ChunkedArray, kind: str, suggests_ids: bool = True) -> None:
        self.ids = ids
        self._kind = kind
        self._suggests_ids = suggests_ids
        self._max_dictionary_lookups = MAX_DICTIONARY_LOOKUPS

    def build_dictionaries(self) -> None:
        """Build now what `find_index` would build on first use, and use it for more ids."""
        self._find_unescaped_index("")
        self._max_dictionary_lookups = MAX_LOOKUPS_IN_BUILT_DICTIONARY

    def find_index(self, value: str) -> int:
        """Return the result of `find_indices` for one id."""
        if value.startswith("'"):
            return int(self.find_indices(build_string_array([value]))[0])
        return self._find_unescaped_index(value)

    def find_indices(self, ids: pa.Array) -> np.ndarray:
        """Return the index of each id, or UNKNOWN. An id may be escaped, as in ncf's CSV files."""
        ids = self.unescape(ids)
        if len(ids) > self._max_dictionary_lookups:
            return to_numpy(find_ids(ids, self.ids).fill_null(UNKNOWN_SCALAR))
        return np.fromiter(map(self._find_unescaped_index, ids.to_pylist()), np.int32, len(ids))

    def find_known_indices(self, ids: pa.Array) -> np.ndarray:
        indices = self.find_indices(ids)
        return indices[indices != UNKNOWN]

    def unescape(self, ids: pa.Array) -> pa.Array:
        """Return `ids` without the apostrophes that escape formulas in ncf's CSV files."""
        return unescape_ids(ids, self.ids)

    def find_round_tripped_indices(self, ids: pa.Array, label: str) -> np.ndarray:
        """Return the indices of ids that ncf wrote, and another program read and wrote again.

        A CSV parser that infers types turns a column of 007 and 120 into 7 and 120. If no id has
        a leading zero left, an unknown integer stands for the known id that has its value.
        `label` names the origin of `ids` in an error message.
        """
        indices = self.find_indices(ids)
        is_unknown = indices == UNKNOWN
        are_integers = pc.all(pc.match_substring_regex(ids, r"^(0|[1-9]\d*)(\.0)?$")).as_py()
        if not (are_integers and is_unknown.any()):
            return indices
        unpadded_ids = pc.replace_substring_regex(self.ids, r"^0+(\d+)$", r"\1")
        value_counts = pc.value_counts(unpadded_ids)
        is_repeated = to_numpy(value_counts.field("counts")) > 1
        repeated_ids = value_counts.field("values").filter(to_arrow(is_repeated))
        ambiguous_ids = ids.filter(pc.is_in(normalize_ids(ids), repeated_ids))
        if len(ambiguous_ids):
            raise UserError(
                f"{label}: {self._kind} {ambiguous_ids[0].as_py()!r} matches several ids that "
                "differ only in leading zeros. Keep ids as text, as with "
                "pandas.read_csv(..., dtype=str)."
            )
        return IdIndex(unpadded_ids, self._kind).find_indices(ids)

    def list_unknown(self, ids: pa.Array) -> list[str]:
        """Return the distinct unknown ones of `ids`, in order of first occurrence."""
        unknown_indices = np.flatnonzero(self.find_indices(ids) == UNKNOWN)
        return list(dict.fromkeys(ids[index].as_py() for index in unknown_indices))

    def describe_unknown(self, ids: pa.Array, template: str) -> list[str]:
        """Return warnings about unknown `ids`. `template` has a format field for their count."""
        unknown_ids = self.list_unknown(ids)
        if not unknown_ids:
            return []
        examples = [repr(value[:MAX_EXAMPLE_LENGTH]) for value in unknown_ids[:MAX_EXAMPLES]]
        if len(unknown_ids) > MAX_EXAMPLES:
            examples.append("...")
        summary = template.format(f"{len(unknown_ids):,}")
        return [f"{summary}: {', '.join(examples)}.", *self.get_spelling_hints(unknown_ids)]

    def get_spelling_hints(self, unknown_ids: list[str]) -> list[str]:
        """Return a hint for each of the first `unknown_ids` that nearly matches a known id."""
        if not self._suggests_ids:
            return []
        hints = []
        for unknown_id in dict.fromkeys(unknown_ids[:MAX_EXAMPLES]):
            known_id = self._find_close_match(unknown_id)
            if known_id:
                hints.append(
                    f"The {self._kind} {unknown_id!r} is unknown. Did you mean {known_id!r}?"
                )
        return hints

    def _find_unescaped_index(self, value: str) -> int:
        index = self._index_by_id.get(value)
        if index is None:
            return self._index_by_normalized_id.get(normalize_id(value), UNKNOWN)
        return index

    def _find_close_match(self, unknown_id: str) -> str | None:
        """Return a known id that has the same match key, or a key at edit distance 1."""
        match_key = _compute_match_key(unknown_id)
        if match_key in self._id_by_match_key:
            return self._id_by_match_key[match_key]
        if len(match_key) not in TYPO_ID_LENGTHS:
            return None
        for candidate in _list_single_edits(match_key):
            # Nearly every number is one edit from another, so that is no sign of a typo.
            are_numbers = (candidate + match_key).isdigit()
            if candidate in self._id_by_match_key and not are_numbers:
                return self._id_by_match_key[candidate]
        return None

    @cached_property
    def _index_by_id(self) -> dict[str, int]:
        return _map_to_first_index(self.ids)

    @cached_property
    def _index_by_normalized_id(self) -> dict[str, int]:
        normalized_ids = normalize_ids(self.ids)
        return (
            self._index_by_id if normalized_ids is self.ids else _map_to_first_index(normalized_ids)
        )

    @cached_property
    def _id_by_match_key(self) -> dict[str, str]:
        """The first known id that has each match key."""
        return {_compute_match_key(value): value for value in reversed(self.ids.to_pylist())}


def _map_to_first_index(ids: pa.ChunkedArray) -> dict[str, int]:
    """Return the first index of each id, as `find_ids` does."""
    return dict(zip(reversed(ids.to_pylist()), reversed(range(len(ids))), strict=True))


def _compute_match_key(value: str) -> str:
    """Return the id `value` without case, punctuation or leading zeros."""
    return re.sub(r"\.0+$|[\W_]", "", value.casefold()).lstrip("0") or value


def _list_single_edits(text: str) -> list[str]:
    """Return the transpositions, deletions, insertions and substitutions of one character."""
    splits = [(text[:index], text[index:]) for index in range(len(text) + 1)]
    transpositions = [left + right[1:2] + right[:1] + right[2:] for left, right in splits]
    deletions = [left + right[1:] for left, right in splits]
    insertions = []
    substitutions = []
    for left, right in splits:
        insertions += [left + character + right for character in TYPO_ALPHABET]
        substitutions += [left + character + right[1:] for character in TYPO_ALPHABET]
    return transpositions + deletions + insertions + substitutions
