"""Convert between a column's index and the reference to it in params.yaml."""

from collections.abc import Collection, Iterable

from ncf.core.errors import UserError
from ncf.ingest.column_names import normalize_name
from ncf.ingest.formats.raw_table import RawTable
from ncf.ingest.settings import ABSENT, FILE_ORDER

MAX_LISTED_COLUMNS = 40


def match_columns(table: RawTable, reference: int | str) -> list[int]:
    """Return the indices of the columns that `reference` may select.

    An exact name takes precedence over an index, and an index over a normalized name.
    """
    names = table.column_names or []
    matches = [index for index, name in enumerate(names) if name == reference]
    if not matches:
        matches = [index for index in range(table.head.num_columns) if str(index) == str(reference)]
    if not matches:
        normalized = normalize_name(str(reference))
        matches = [index for index, name in enumerate(names) if normalize_name(name) == normalized]
    return matches


def find_column_index(
    table: RawTable, reference: int | str, setting_label: str, used_indices: Collection[int] = ()
) -> int:
    """Return the index of the column that `reference` selects.

    Raises UserError unless exactly one column matches and it is not in `used_indices`.
    """
    matches = match_columns(table, reference)
    if len(matches) != 1:
        problem = f"matches {len(matches) or 'no'} columns of {table.label}"
    elif matches[0] in used_indices:
        problem = f"is a column of {table.label} that another field already uses"
    else:
        return matches[0]
    raise UserError(
        f"{setting_label} is {reference!r}, which {problem}. "
        f"Set it to an index or a name from: {format_column_list(table)}."
    )


def find_where_index(table: RawTable, key: int | str) -> int:
    """Return the index of the column that a key of `source.where` selects."""
    return find_column_index(table, key, "A key of source.where")


def find_where_indices(table: RawTable, keys: Iterable[int | str]) -> dict[str, int]:
    """Return the column index of each key of `source.where`, by the key as a string."""
    return {str(key): find_where_index(table, key) for key in keys}


def get_column_reference(table: RawTable, index: int) -> int | str:
    """Return the column's name if it is unique and safe in params.yaml, or else its index."""
    names = table.column_names
    if not names:
        return index
    name = names[index]
    is_reserved = name in ("", ABSENT, FILE_ORDER)
    # DVC would interpolate `${...}`.
    is_safe = name.isprintable() and "${" not in name
    return name if is_safe and not is_reserved and names.count(name) == 1 else index


def format_column_list(table: RawTable) -> str:
    """Return each column's index and name. With no header, its first value replaces the name."""
    names = table.column_names or [f"{str(column[0])[:30]}..." for column in table.head.columns]
    entries = [f"{index}: {name!r}" for index, name in enumerate(names[:MAX_LISTED_COLUMNS])]
    if len(names) > MAX_LISTED_COLUMNS:
        entries.append("...")
    return ", ".join(entries)
