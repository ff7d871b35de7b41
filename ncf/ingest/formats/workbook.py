"""Read an xlsx or xls workbook."""

import io
import re
import zipfile
import zlib
from itertools import zip_longest

import pyarrow as pa
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from ncf.core.errors import UserError
from ncf.ingest.formats.input_files import (
    XLS_SIGNATURE,
    InputPath,
    check_size,
    get_file_size,
    has_signature,
)
from ncf.ingest.formats.raw_table import (
    HEAD_ROW_COUNT,
    RawTable,
    build_no_rows_error,
    build_raw_table,
)
from ncf.ingest.formats.table_detection import (
    ColumnNamePredicate,
    find_header_row,
    find_table_start,
)
from ncf.ingest.settings import SourceSettings

MEMORY_PER_BYTE = 5
# A sheet is rejected if its used range exceeds both limits.
MAX_RANGE_CELLS = 5_000_000
MAX_RANGE_CELLS_PER_VALUE = 20
MIN_INEXACT_NUMBER = 1e15  # a spreadsheet keeps 15 significant digits
WORKSHEET_MEMBER = re.compile(r"xl/worksheets/[^/]*\.xml")
# Captures the column letters of a <c> element that is not self-closing.
NON_EMPTY_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)\d+"[^>]*(?<!/)>')
SheetRows = dict[int, list[str]]  # the non-blank rows, by row number


def read_workbook(
    path: InputPath, settings: SourceSettings, is_column_name: ColumnNamePredicate
) -> RawTable:
    """Return the sheet that source.sheet names, or else the only sheet with a table, as text."""
    sheets = _read_sheets(path, settings)
    sheet_name = settings.sheet or _select_sheet(path, sheets, is_column_name)
    if sheet_name not in sheets:
        raise UserError(
            f"{path} has no non-empty sheet {sheet_name!r}. Set source.sheet to one of "
            f"{list(sheets)}."
        )
    row_numbers = list(sheets[sheet_name])
    rows = list(sheets[sheet_name].values())
    start = find_table_start(rows[:HEAD_ROW_COUNT], is_column_name, settings.header, str(path))
    columns = {
        str(index): pa.array(cells[start.data_row_index :], pa.string())
        for index, cells in enumerate(zip_longest(*rows, fillvalue=""))
    }
    return build_raw_table(
        pa.table(columns),
        str(path),
        start.column_names,
        lambda row_index: f"{path}, row {row_numbers[start.data_row_index + row_index]}",
        [f"sheet {sheet_name!r}", *start.describe_skipped_rows()],
    )


def _read_sheets(path: InputPath, settings: SourceSettings) -> dict[str, SheetRows]:
    """Return the non-empty sheets by name."""
    check_size(path, get_file_size(path), MEMORY_PER_BYTE, settings)
    content = io.BytesIO(path.read_bytes())
    try:
        if not has_signature(path, XLS_SIGNATURE):
            _check_archive(zipfile.ZipFile(content), path, settings)
            content.seek(0)
        with CalamineWorkbook.from_filelike(content) as workbook:
            sheets = {
                name: _read_rows(workbook.get_sheet_by_name(name, load_merged_cells=False))
                for name in workbook.sheet_names
            }
    except (zipfile.BadZipFile, zlib.error, CalamineError) as error:
        raise UserError(
            f"{path} is damaged, or is not a readable workbook ({error}). Save it again as xlsx."
        ) from None
    return {name: rows for name, rows in sheets.items() if rows}


def _read_rows(sheet: CalamineSheet) -> SheetRows:
    if not sheet.start:
        return {}
    rows = {}
    for row_number, values in enumerate(sheet.to_python(), 1 + sheet.start[0]):
        if values.count("") == len(values):  # skips the formatting of an empty row
            continue
        cells = list(map(_format_cell, values))
        if any(cells):
            rows[row_number] = cells
    return rows


def _format_cell(value: object) -> str:
    if isinstance(value, int | float) and abs(value) >= MIN_INEXACT_NUMBER:
        return f"{value:.15E}"  # read_ids rejects this notation
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value).strip()


def _check_archive(archive: zipfile.ZipFile, path: InputPath, settings: SourceSettings) -> None:
    """Raise a UserError if reading the xlsx archive would need too much memory."""
    unpacked_bytes = sum(member.file_size for member in archive.infolist())
    check_size(path, unpacked_bytes, MEMORY_PER_BYTE, settings)
    for member_name in archive.namelist():
        if WORKSHEET_MEMBER.match(member_name):
            _check_used_range(archive.read(member_name), path)


def _check_used_range(sheet_xml: bytes, path: InputPath) -> None:
    """Raise a UserError if the sheet's used range is large and almost empty.

    Calamine allocates the whole range, so one distant cell can cost gigabytes.
    """
    cell_columns = NON_EMPTY_CELL.findall(sheet_xml)
    if not cell_columns:
        return
    last_column = max(set(cell_columns), key=lambda letters: (len(letters), letters)).decode()
    last_reference_offset = sheet_xml.rfind(b' r="', 0, sheet_xml.rfind(b"c>"))
    last_reference = re.match(rb' r="[A-Z]*(\d+)', sheet_xml[last_reference_offset:])
    if not last_reference:
        return
    last_row = int(last_reference[1])
    range_cell_count = _parse_column_number(last_column) * last_row
    if range_cell_count > max(MAX_RANGE_CELLS, MAX_RANGE_CELLS_PER_VALUE * len(cell_columns)):
        raise UserError(
            f"{path} has a sheet with {len(cell_columns):,} non-empty cells that extend to column "
            f"{last_column} and row {last_row:,}. Delete the cells outside the table (Ctrl+End "
            "finds them), or save the table as CSV."
        )


def _parse_column_number(letters: str) -> int:
    """Return 1 for column A, 27 for column AA, and so on."""
    number = 0
    for letter in letters:
        number = 26 * number + ord(letter) - ord("A") + 1
    return number


def _select_sheet(
    path: InputPath, sheets: dict[str, SheetRows], is_column_name: ColumnNamePredicate
) -> str:
    """Return the name of the only sheet with a recognized header, or else of the only sheet."""
    if not sheets:
        raise build_no_rows_error(path)
    sheets_with_header = [
        name
        for name, rows in sheets.items()
        if find_header_row(list(rows.values()), is_column_name) is not None
    ]
    candidates = sheets_with_header or list(sheets)
    if len(candidates) > 1:
        raise UserError(f"{path} has several tables. Set source.sheet to one of {candidates}.")
    return candidates[0]
