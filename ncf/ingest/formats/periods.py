"""Convert pandas Period columns, which Arrow stores as integer ordinals, to timestamps."""

import json

import numpy as np
import pyarrow as pa

from ncf.core.arrow import to_numpy
from ncf.core.errors import UserError
from ncf.ingest.formats.libraries import require_library

EXTENSION_NAME = "pandas.period"
NAT_ORDINAL = np.iinfo(np.int64).min


def convert_periods(table: pa.Table) -> pa.Table:
    """Return `table` with each Period replaced by the timestamp of its start."""
    for index, field in enumerate(table.schema):
        serialized_type = _get_serialized_period_type(field)
        if serialized_type is not None:
            timestamps = _convert_ordinals(table.column(index), serialized_type, field.name)
            table = table.set_column(index, field.name, timestamps)
    return table


def _get_serialized_period_type(field: pa.Field) -> bytes | None:
    """Return the JSON that holds a Period field's frequency, or None for any other field."""
    if isinstance(field.type, pa.ExtensionType) and field.type.extension_name == EXTENSION_NAME:
        return bytes(field.type.__arrow_ext_serialize__())
    # Until pandas registers its extension type, Arrow leaves it in the field's metadata.
    metadata: dict[bytes, bytes] = field.metadata or {}
    if metadata.get(b"ARROW:extension:name") == EXTENSION_NAME.encode():
        return metadata.get(b"ARROW:extension:metadata")
    return None


def _convert_ordinals(column: pa.ChunkedArray, serialized_type: bytes, name: str) -> pa.Array:
    require_library("pandas", "a Period column")
    import pandas as pd

    ordinals = to_numpy(column.cast(pa.int64()).fill_null(NAT_ORDINAL))
    try:
        periods = pd.PeriodIndex.from_ordinals(ordinals, freq=json.loads(serialized_type)["freq"])
        return pa.array(periods.to_timestamp(), from_pandas=True)
    except (ValueError, KeyError, TypeError, OverflowError) as error:
        raise UserError(
            f"Cannot convert the Period column {name!r} to timestamps ({error}). Convert it with "
            "Series.dt.to_timestamp() before writing the file."
        ) from None
