"""Run DuckDB queries on Arrow tables. An install that only serves an export has no DuckDB."""

from functools import cache
from typing import TYPE_CHECKING

import pyarrow as pa

from ncf.core.errors import UserError
from ncf.core.threads import get_thread_count
from ncf.ingest.formats.libraries import require_library

if TYPE_CHECKING:
    import duckdb


@cache
def has_duckdb() -> bool:
    try:
        require_duckdb()
    except UserError:
        return False
    return True


def require_duckdb() -> None:
    require_library("duckdb", "JSON, or dates other than ISO 8601")


def run_query(sql: str, *parameters: object, **tables: pa.Table) -> pa.Table:
    """Return the result of `sql`, with `parameters` bound and `tables` registered by keyword.

    Pass user-supplied text in `parameters` or `tables`, never in `sql`.
    """
    require_duckdb()
    import duckdb

    with _get_connection().cursor() as cursor:
        cursor.execute("SET TimeZone = 'UTC'; SET Calendar = 'gregorian'")
        cursor.execute("SET enable_progress_bar = false")
        for name, table in tables.items():
            cursor.register(name, table)
        try:
            return cursor.sql(sql, params=parameters).to_arrow_table()
        except duckdb.OutOfMemoryException:
            raise MemoryError from None


@cache
def _get_connection() -> "duckdb.DuckDBPyConnection":
    """Return an in-memory database that neither downloads extensions nor spills to disk."""
    import duckdb

    return duckdb.connect(
        config={
            "autoinstall_known_extensions": "false",
            "temp_directory": "",
            "threads": get_thread_count(),
        }
    )
