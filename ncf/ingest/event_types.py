"""Read the column of event types, which only `source.columns.event` selects."""

import pyarrow.compute as pc

from ncf.core.arrow import build_string_array, to_numpy
from ncf.core.errors import UserError
from ncf.data.event_types import normalize_type_name
from ncf.ingest.column_profile import format_examples
from ncf.ingest.ids import IdColumn, read_ids
from ncf.ingest.raw_column import RawColumn

MAX_TYPE_COUNT = 100


def read_event_types(column: RawColumn) -> IdColumn:
    """Return each row's normalized type name, which is empty for a blank."""
    raw_types = read_ids(column)
    names = build_string_array(map(normalize_type_name, raw_types.unique_ids.to_pylist()))
    encoded_names = pc.dictionary_encode(names)
    return IdColumn(to_numpy(encoded_names.indices)[raw_types.codes], encoded_names.dictionary)


def validate_type_count(types: IdColumn, column: RawColumn, table_label: str) -> None:
    if len(types.unique_ids) > MAX_TYPE_COUNT:
        raise UserError(
            f"{table_label}: column {column.label} has {len(types.unique_ids):,} distinct values, "
            f"such as {format_examples(types.unique_ids[:3].to_pylist())}, and a log may have at "
            f"most {MAX_TYPE_COUNT} event types. Correct source.columns.event, or keep fewer types "
            "with source.where."
        )
