"""Escape CSV cells that a spreadsheet would evaluate as formulas, and restore escaped ids.

An escaped id never equals another known id. A reader therefore needs no record of where a value
came from: a known id is used unchanged, and any other value may be an escaped one.
"""

from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from ncf.core.ids import MAX_IDS_SCANNED_IN_PYTHON

Strings: TypeAlias = pa.Array | pa.ChunkedArray

FORMULA_START = r"(\s*[-=+@]|[\t\r])"
ESCAPED_FORMULA = f"^'+{FORMULA_START}"
# Left unescaped, to stay a number. +1 and -01 are escaped, because parsers read them as 1 and -1.
NEGATIVE_NUMBER = r"^-(0\.\d+|[1-9]\d*(\.\d+)?)$"


def escape_csv_formulas(values: Strings, known_ids: Strings | None = None) -> Strings:
    """Prefix each formula with an apostrophe, or with as many as avoid all of `known_ids`."""
    needs_prefix = pc.and_not(
        pc.match_substring_regex(values, f"^{FORMULA_START}"),
        pc.match_substring_regex(values, NEGATIVE_NUMBER),
    )
    while pc.any(needs_prefix).as_py():
        prefixed = pc.utf8_replace_slice(values, 0, 0, "'")
        values = pc.if_else(needs_prefix, prefixed, values)
        if known_ids is None:
            break
        needs_prefix = pc.and_(needs_prefix, pc.is_in(values, known_ids))
    return values


def unescape_ids(ids: Strings, known_ids: Strings) -> Strings:
    """Replace each escaped form of a known id with that id. Returns `ids` itself if it has none."""
    if len(ids) <= MAX_IDS_SCANNED_IN_PYTHON and "'" not in "".join(ids.to_pylist()):
        return ids
    is_escaped = pc.match_substring_regex(ids, ESCAPED_FORMULA)
    if not pc.any(is_escaped).as_py():
        return ids
    stripped = pc.utf8_ltrim(ids, "'")
    is_alias = pc.and_not(pc.is_in(stripped, known_ids), pc.is_in(ids, known_ids))
    return pc.if_else(pc.and_(is_escaped, is_alias), stripped, ids)
