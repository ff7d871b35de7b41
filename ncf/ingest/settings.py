"""The `source` block of params.yaml."""

import codecs
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, create_model, field_validator

from ncf.core.settings import Settings
from ncf.data.item_attributes import FEATURE_PREFIX, TEXT_PREFIX, VECTOR_PREFIX
from ncf.data.schema import list_columns

# A placeholder file, because a DVC dependency cannot be optional.
NO_TITLES_PATH = "data/sources/no-titles.txt"
DOWNLOAD_DIRECTORY = Path("data/ncf-downloads")
ABSENT = "none"
FILE_ORDER = "file_order"
# The settings that apply to every input file, not only to the log.
SHARED_FILE_SETTINGS = {"encoding", "quoting", "max_unpacked_bytes", "max_line_bytes"}


def _convert_to_strings(values: object) -> list[object]:
    """Return YAML scalars as the text of a cell: YAML parses 0, true and NULL as other types."""
    strings: list[object] = []
    for value in values if isinstance(values, list) else [values]:
        if value is None:
            strings += ["NULL", "null", "Null"]
        elif isinstance(value, bool):
            strings.append(str(value).lower())
        elif isinstance(value, int | float):
            strings.append(str(value))
        else:
            strings.append(value)  # pydantic rejects it unless it is a string
    return strings


StringList = Annotated[list[str], BeforeValidator(_convert_to_strings)]
UtcOffset = Annotated[str, Field(pattern=r"^[-+][01]\d:[0-5]\d$")]
# A column name, a zero-based index, ABSENT for no such column, or None to detect the column.
ColumnReference = Annotated[int, Field(ge=0)] | str | None

_COLUMN_KEYS: dict[str, Any] = dict.fromkeys(list_columns(), (ColumnReference, None))
_EventColumnKeys: Any = create_model("EventColumnKeys", __base__=Settings, **_COLUMN_KEYS)


class Columns(_EventColumnKeys):
    """`source.columns`: one ColumnReference for each column of `ncf.data.schema`."""

    # The type checker cannot see the generated fields, so those that code names are repeated.
    item: ColumnReference = None
    time: ColumnReference = None
    event: ColumnReference = None  # never detected, so None means that there are no event types

    @field_validator("event")
    @classmethod
    def _convert_absent_to_null(cls, reference: int | str | None) -> int | str | None:
        return None if reference == ABSENT else reference


class ItemColumns(Settings):
    item: ColumnReference = None
    title: ColumnReference = None
    # Each is a column of source.items, or of the log.
    features: StringList = []
    text: StringList = []
    vector: str | None = Field(None, coerce_numbers_to_str=True)

    @property
    def attribute_names(self) -> dict[str, str]:
        """The source's name of each column of a table of item attributes, by the column's name."""
        names_by_prefix = {
            FEATURE_PREFIX: self.features,
            TEXT_PREFIX: self.text,
            VECTOR_PREFIX: [] if self.vector is None else [self.vector],
        }
        return {prefix + name: name for prefix, names in names_by_prefix.items() for name in names}


class SourceSettings(Settings):
    path: str = Field("data/sources/ml-100k.yaml", min_length=1)
    columns: Columns = Columns()
    where: dict[str | int, Annotated[StringList, Field(min_length=1)]] | None = None
    missing_ids: dict[Literal["user", "item"], StringList] | StringList | None = None
    layout: Literal["rows", "lists", "counted"] = "rows"
    items: str = Field(NO_TITLES_PATH, min_length=1)
    item_columns: ItemColumns = ItemColumns()
    encoding: str | None = None
    delimiter: str | None = Field(None, pattern=r"^([\t -~]|::)$")
    header: bool | None = None
    quoting: bool = True
    sheet: str | None = Field(None, coerce_numbers_to_str=True)
    decimal: Literal[".", ","] | None = None
    time_format: str | None = None
    time_zones: dict[str, UtcOffset] = {}
    max_unpacked_bytes: float = Field(1.6e10, gt=0)
    max_line_bytes: int = Field(1_000_000, ge=1, le=2**29)

    @field_validator("encoding")
    @classmethod
    def _normalize_encoding(cls, name: str | None) -> str | None:
        try:
            # Unlike codecs.lookup, decoding also rejects codecs that are not text encodings.
            b"a\0\0\0".decode(name or "utf-8", "ignore")
        except LookupError:
            raise ValueError("unknown encoding. Use a Python codec name, such as cp1250") from None
        return name and codecs.lookup(name).name

    @property
    def is_descriptor(self) -> bool:
        return Path(self.path).suffix.lower() in (".yaml", ".yml")

    @property
    def has_event_types(self) -> bool:
        return self.columns.event is not None

    @property
    def is_in_file_order(self) -> bool:
        """Whether the row index serves as the time."""
        if self.columns.time is None:
            return self.layout != "rows"
        return bool(self.columns.time == FILE_ORDER)

    @property
    def input_paths(self) -> dict[str, str]:
        """The paths of the input files, by params key."""
        return {"source.path": self.path, "source.items": self.items}

    @property
    def private_input_paths(self) -> list[Path]:
        """The input paths that may hold the user's data, which must stay out of git."""
        public_paths = {NO_TITLES_PATH}
        if self.is_descriptor:
            public_paths.add(self.path)
        return [Path(path) for path in self.input_paths.values() if path not in public_paths]

    def get_missing_ids(self, field_name: str) -> list[str]:
        """Return the values that mark a missing id in the user or the item column."""
        if isinstance(self.missing_ids, dict):
            return next((ids for name, ids in self.missing_ids.items() if name == field_name), [])
        return self.missing_ids or []
