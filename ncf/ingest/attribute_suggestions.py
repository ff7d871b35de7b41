"""Suggest `source.item_columns` for the columns that could describe items and are not in use."""

import re
from collections.abc import Sequence
from statistics import mean
from typing import Literal, NamedTuple

from ncf.core.errors import UserError
from ncf.data.item_attributes import FEATURE_PREFIX
from ncf.data.tokenization import NUMBER_PATTERN, TAG_SEPARATOR
from ncf.ingest.ambiguity import format_source_block
from ncf.ingest.attribute_vectors import is_vector_column
from ncf.ingest.attributes import convert_attribute
from ncf.ingest.column_lookup import get_column_reference
from ncf.ingest.column_names import ID_WORDS, TITLE_PATTERN, normalize_name
from ncf.ingest.items_file import SETTING_LABEL, ItemsFile, get_head_column
from ncf.ingest.settings import SourceSettings
from ncf.ingest.source_schema import SourceSchema
from ncf.ingest.unused_columns import format_labels

Role = Literal["features", "text", "vector"]

# Such a column was computed from events, held-out ones included.
OUTCOME_NAME_PATTERN = (
    ".*(ratings?|reviews?|sales|sold|orders|purchases|views|clicks|votes?|likes|popularity|stock)"
    "(count|rank|total|number|average|avg|level|qty|quantity)?|rank|stars"
)
CODE_NAME_PATTERN = f".*({ID_WORDS}|sku|ean|upc|gtin|isbn\\d*)"
ROW_INDEX_NAME_PATTERN = r"|unnamed\d+|index(level\d+)?"
LINK_PATTERN = r"(?i)(https?://|www\.).*|.*\.(jpe?g|png|gif|webp)"
MIN_TEXT_LENGTH = 40  # the mean number of characters of a tag, from which a column is text
MIN_UNIQUE_SAMPLE = 20  # fewer values may all differ by chance
UNIQUE_FRACTION = 0.9  # of the values; a column with more distinct ones has no categories


class _Suggestion(NamedTuple):
    role: Role
    reference: int | str


def suggest_attributes(
    items_files: Sequence[ItemsFile], schema: SourceSchema | None, settings: SourceSettings
) -> list[str]:
    """Return the printed lines that say how to use the unused columns, if there are any."""
    used_names = list(settings.item_columns.attribute_names.values())
    suggestions: list[_Suggestion] = []
    for file in items_files:
        used_indices = {file.find_column(name, SETTING_LABEL) for name in used_names}
        for index in range(file.table.head.num_columns):
            is_unused = index != file.id_index and index not in used_indices
            if is_unused and (role := _select_role(file, index, settings)):
                suggestions.append(_Suggestion(role, get_column_reference(file.table, index)))
    if not any(file.title_index is not None for file in items_files):
        suggestions += [_Suggestion("text", name) for name in _list_title_columns(schema)]

    references: dict[Role, list[int | str]] = {"features": [], "text": [], "vector": []}
    seen_names = set(map(normalize_name, used_names))
    for role, reference in suggestions:
        if (name := normalize_name(str(reference))) not in seen_names:
            seen_names.add(name)
            references[role].append(reference)
    labels = [repr(reference) for names in references.values() for reference in names]
    if not labels:
        return []
    if used_names:
        return [f"  not in {SETTING_LABEL}: {format_labels(labels)}"]
    override = {
        f"item_columns.{role}": names[0] if role == "vector" else names
        for role, names in references.items()
        if names
    }
    return [
        "Models can learn from the items' attributes, and then also recommend items with no "
        "events. To use them, set these in params.yaml, and add `content` to run.baselines:",
        f"\n{format_source_block(settings, override)}\n",
    ]


def _list_title_columns(schema: SourceSchema | None) -> list[str]:
    """Return the names of the log's unused columns that hold a title or a description."""
    if schema is None or schema.header is None:
        return []
    return [
        name
        for index, name in enumerate(schema.header)
        if index not in schema.field_indices.values()
        and re.fullmatch(TITLE_PATTERN, normalize_name(name))
        and normalize_name(name) != "name"  # in a log, this may be the user's
        and schema.header.count(name) == 1
    ]


def _select_role(file: ItemsFile, index: int, settings: SourceSettings) -> Role | None:
    """Return the role that suits the column's first rows, or None if it should have none."""
    if index == file.title_index:
        return "text"
    table = file.table
    name = normalize_name(table.column_names[index]) if table.column_names else "?"
    if re.fullmatch(f"{OUTCOME_NAME_PATTERN}|{ROW_INDEX_NAME_PATTERN}", name):
        return None
    column = get_head_column(table, index)
    if is_vector_column(column):
        return "vector"
    try:
        values = convert_attribute(FEATURE_PREFIX, column, table, settings).drop_null().to_pylist()
    except UserError:
        return None
    if not values or re.fullmatch(LINK_PATTERN, values[0]):
        return None
    tags = [tag for value in values for tag in value.split(TAG_SEPARATOR)]
    if re.fullmatch(TITLE_PATTERN, name) or mean(map(len, tags)) >= MIN_TEXT_LENGTH:
        return "text"
    if len(tags) < MIN_UNIQUE_SAMPLE or len(set(tags)) <= UNIQUE_FRACTION * len(tags):
        return "features"
    if re.fullmatch(CODE_NAME_PATTERN, name):
        return None
    if mean(bool(re.fullmatch(NUMBER_PATTERN, tag)) for tag in tags) > 0.5:
        return "features"
    return "text" if mean(" " in tag or not tag.isascii() for tag in tags) > 0.5 else None
