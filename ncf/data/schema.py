"""The names and dtypes of an event's columns, from ingest to the encoder.

To add a per-event input, list it in `EVENT_COLUMNS`, parse it in ingest, and name it in the
`event_columns` of the model that reads it. Every layer between passes the listed columns through.
"""

import math
from collections.abc import Collection
from typing import Final, NamedTuple

USER: Final = "user"
ITEM: Final = "item"
RATING: Final = "rating"
TIME: Final = "time"
# The next two exist only with `source.columns.event`.
EVENT: Final = "event"  # int16: an index into the sorted names of the event types
IS_TARGET: Final = "is_target"  # bool: whether the type is one of `binarize.targets`

ID_COLUMNS: Final = (USER, ITEM)
INDEX_DTYPE: Final = "int32"  # of the id columns after `reindex`

# The boolean columns with which ingest marks the rows of a given split.
GIVEN_TEST_COLUMN: Final = "held_out"
GIVEN_VALIDATION_COLUMN: Final = "in_validation"

# The further columns of an evaluation set, which has one row for each held-out item.
NEGATIVES: Final = "negatives"
IN_FULL_RANKING: Final = "in_full_ranking"
IS_REPEAT: Final = "is_repeat"  # only if repeats are kept


class ColumnSpec(NamedTuple):
    dtype: str  # a name that both NumPy and Arrow accept
    default: float  # for an event that has no value, such as a new event given without one


# In the order of the stored tables, after the id columns.
EVENT_COLUMNS: Final[dict[str, ColumnSpec]] = {
    RATING: ColumnSpec("float64", math.nan),  # the source's rating or quantity
    TIME: ColumnSpec("float64", math.nan),  # seconds since 1970 in UTC, or any ascending number
}


def list_columns(available: Collection[str] | None = None) -> list[str]:
    """Return the id columns and the per-event columns, limited to `available` if it is given."""
    return [
        name for name in (*ID_COLUMNS, *EVENT_COLUMNS) if available is None or name in available
    ]
