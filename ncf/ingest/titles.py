"""Read the titles in a file of items, and select one title for each item."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from ncf.core.arrow import build_table, to_arrow, to_numpy
from ncf.core.csr import select_most_frequent
from ncf.ingest.items_file import SETTING_LABEL, TITLE, ItemsFile, read_raw_columns


def read_titles(file: ItemsFile) -> pa.Table:
    """Return an (id, title) row for each row of the file, which must have a title column."""
    assert file.title_index is not None
    [column] = read_raw_columns(file.table, [file.title_index], f"{SETTING_LABEL}.{TITLE}")
    return build_table(id=file.ids.to_strings(), title=column.to_strings())


def select_titles(tables: Sequence[pa.Table]) -> pa.Table:
    """Return one (id, title) row for each id that has a non-blank title in `tables`.

    The first table that has a title for an id supplies it. Within a table the most frequent
    title is selected, and of equally frequent titles the one that appears first.
    """
    selected = pa.concat_tables(map(_select_table_titles, tables))
    return selected.take(pc.index_in(pc.unique(selected["id"]), selected["id"]))


def _select_table_titles(table: pa.Table) -> pa.Table:
    """Return a row for each id that has a title, with its most frequent one."""
    titles = pc.utf8_trim_whitespace(table["title"])
    has_title = pc.binary_length(titles).cast(pa.bool_())
    table = build_table(id=table["id"], title=titles).filter(has_title)
    id_codes = to_numpy(pc.index_in(table["id"], pc.unique(table["id"])))
    title_codes = to_numpy(pc.index_in(table["title"], pc.unique(table["title"])))
    return table.take(to_arrow(select_most_frequent(id_codes, title_codes)))
