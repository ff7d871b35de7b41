"""Split columns of strings into tags, words and numbers. Stored models depend on these rules."""

import unicodedata
from itertools import compress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ncf.core.arrow import build_string_array, to_numpy
from ncf.core.csr import compute_indptr, expand_csr_rows

TAG_SEPARATOR = "|"
NUMBER_PATTERN = r"^-?\d+(\.\d+)?([eE][-+]?\d{1,2})?$"
FRACTION_PATTERN = r"^-?\d+\.\d+([eE][-+]?\d{1,2})?$"
WORD_SEPARATOR_PATTERN = r"[^\pL\pM\pN]+"
# These scripts put no spaces between words, so their tokens are pairs of adjacent characters.
UNSPACED_RUN_PATTERN = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー]+"


class TokenLists(NamedTuple):
    """Row rows[n] has the token tokens[codes[n]]."""

    rows: np.ndarray  # (entries,)
    codes: np.ndarray  # (entries,)
    tokens: list[str]


def split_tags(values: pa.ChunkedArray) -> TokenLists:
    """Return each value's tags, in lower case. An integer may be a code, so it is a tag too."""
    tag_lists = _list_tokens(pc.split_pattern(values.combine_chunks(), TAG_SEPARATOR))
    tags = [_normalize_text(tag).strip() for tag in tag_lists.tokens]
    is_fraction = to_numpy(pc.match_substring_regex(build_string_array(tags), FRACTION_PATTERN))
    is_tag = ~is_fraction & np.array(list(map(bool, tags)), bool)
    return _filter_tokens(tag_lists._replace(tokens=tags), is_tag)


def split_words(values: pa.ChunkedArray) -> TokenLists:
    """Return each value's words, in lower case and without punctuation."""
    texts = build_string_array(_normalize_text(text or "") for text in values.to_pylist())
    texts = pc.replace_substring_regex(texts, UNSPACED_RUN_PATTERN, r" \0 ")
    runs = _list_tokens(pc.split_pattern_regex(texts, WORD_SEPARATOR_PATTERN))
    runs = _filter_tokens(runs, np.array(list(map(bool, runs.tokens)), bool))
    run_array = build_string_array(runs.tokens)
    is_unspaced = to_numpy(pc.match_substring_regex(run_array, UNSPACED_RUN_PATTERN))
    if not is_unspaced.any():
        return runs
    words_by_run = [
        _list_character_pairs(run) if has_no_spaces else [run]
        for run, has_no_spaces in zip(runs.tokens, is_unspaced, strict=True)
    ]
    indptr = compute_indptr(np.array(list(map(len, words_by_run))))
    entries, codes = expand_csr_rows(indptr, runs.codes)
    return TokenLists(runs.rows[entries], codes, [word for run in words_by_run for word in run])


def parse_numbers(values: pa.ChunkedArray) -> np.ndarray:
    """Return each value as float64, or NaN unless it is a number such as -12.5."""
    is_number = pc.match_substring_regex(values, NUMBER_PATTERN)
    numbers = pc.if_else(is_number, values, pa.nulls(len(values), values.type))
    return to_numpy(numbers.cast(pa.float64()))


def _normalize_text(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _list_character_pairs(run: str) -> list[str]:
    return [run[start : start + 2] for start in range(max(1, len(run) - 1))]


def _list_tokens(lists: pa.Array) -> TokenLists:
    encoded = pc.dictionary_encode(pc.list_flatten(lists))
    rows = to_numpy(pc.list_parent_indices(lists))
    return TokenLists(rows, to_numpy(encoded.indices), encoded.dictionary.to_pylist())


def _filter_tokens(lists: TokenLists, keep_mask: np.ndarray) -> TokenLists:
    """Return `lists` with only the tokens that are set in `keep_mask`, (tokens,)."""
    is_kept_entry = keep_mask[lists.codes]
    codes = (np.cumsum(keep_mask) - 1)[lists.codes[is_kept_entry]]
    return TokenLists(lists.rows[is_kept_entry], codes, list(compress(lists.tokens, keep_mask)))
