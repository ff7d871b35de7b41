"""Select a file's reader by its signature or its suffix."""

import re
import zipfile
import zlib
from pathlib import Path

from ncf.core.errors import UserError
from ncf.ingest.formats.delimited import read_delimited
from ncf.ingest.formats.input_files import XLS_SIGNATURE, InputPath, check_size, has_signature
from ncf.ingest.formats.json_lines import read_json_lines
from ncf.ingest.formats.libraries import require_library
from ncf.ingest.formats.lists import read_lists
from ncf.ingest.formats.parquet import read_parquet
from ncf.ingest.formats.parquet_directory import is_parquet
from ncf.ingest.formats.raw_table import RawTable
from ncf.ingest.formats.table_detection import ColumnNamePredicate
from ncf.ingest.settings import SourceSettings

# Hidden files, directories and documentation.
IGNORED_MEMBER_PATTERN = r"(?i)(^|/)([._]|read_?me|licen[cs]e)|(/|\.md|\.pdf|\.html?)$"
MAX_LISTED_MEMBERS = 9


def open_raw_table(
    path: Path,
    settings: SourceSettings,
    is_column_name: ColumnNamePredicate,
    allow_single_column: bool = False,
) -> RawTable:
    """Return the table in a file, a zip archive with one data file, or a Parquet directory.

    With `allow_single_column`, a space is not a delimiter, so a value may contain spaces.
    """
    if path.is_dir():
        return read_parquet(path, settings)
    if path.suffix.lower() != ".zip":
        return _open_file(path, settings, is_column_name, allow_single_column)
    try:
        member = _find_data_member(path, settings)
        return _open_file(member, settings, is_column_name, allow_single_column)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise UserError(
            f"{path} cannot be extracted ({error}). Download it again, or extract it manually."
        ) from None


def _open_file(
    path: InputPath,
    settings: SourceSettings,
    is_column_name: ColumnNamePredicate,
    allow_single_column: bool,
) -> RawTable:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if is_parquet(path):
        return read_parquet(path, settings)
    if suffix in (".xlsx", ".xlsm") or has_signature(path, XLS_SIGNATURE):
        require_library("python_calamine", f"the workbook {path}")
        from ncf.ingest.formats.workbook import read_workbook

        return read_workbook(path, settings, is_column_name)
    if suffix in (".jsonl", ".ndjson", ".json"):
        return read_json_lines(path, settings, is_column_name)
    if settings.layout != "rows":
        return read_lists(path, settings)
    return read_delimited(path, settings, is_column_name, allow_single_column)


def _find_data_member(path: Path, settings: SourceSettings) -> zipfile.Path:
    """Return the only member of the zip archive that can be a table."""
    archive = zipfile.ZipFile(path)
    members = [
        member
        for member in archive.infolist()
        if not re.search(IGNORED_MEMBER_PATTERN, member.filename)
    ]
    if len(members) != 1:
        names = [member.filename for member in members[:MAX_LISTED_MEMBERS]]
        raise UserError(
            f"{path} contains {len(members)} files that may be tables, expected 1: {names}. "
            "Extract it, and pass the path of the file to read."
        )
    check_size(path, members[0].file_size, 1, settings)
    return zipfile.Path(archive, members[0].filename)
