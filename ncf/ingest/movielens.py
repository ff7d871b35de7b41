"""Read a MovieLens zip archive. Its column types are known, so nothing needs to be detected."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import compress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import pyarrow as pa
from pyarrow import csv

from ncf.core.arrow import build_string_array, build_table
from ncf.core.errors import UserError
from ncf.data.schema import ITEM, RATING, TIME, USER
from ncf.data.tokenization import TAG_SEPARATOR
from ncf.ingest.event_log import EventLog
from ncf.ingest.formats.arrow_csv import parse_csv
from ncf.ingest.formats.input_files import check_size
from ncf.ingest.formats.raw_table import build_raw_table
from ncf.ingest.items_file import ItemsFile
from ncf.ingest.settings import SourceSettings

MEMORY_PER_BYTE = 2.5
MAX_HEADER_BYTES = 1000
COLUMN_TYPES = {USER: pa.int32(), ITEM: pa.int32(), RATING: pa.float64(), TIME: pa.float64()}
# u.item has a column of 0s and 1s for each, after five others and one for the genre "unknown".
FLAGGED_GENRES = (
    "Action|Adventure|Animation|Children's|Comedy|Crime|Documentary|Drama|Fantasy|Film-Noir|Horror"
    "|Musical|Mystery|Romance|Sci-Fi|Thriller|War|Western"
).split(TAG_SEPARATOR)
FIRST_FLAG_INDEX = 6
MISSING_GENRES = ("(no genres listed)", "unknown")
TITLE_YEAR = re.compile(r".*\((\d{4})(?:[-\u2013]\d*)?\)")  # the last year in parentheses


class ArchiveLayout(NamedTuple):
    ratings_file: str
    ratings_delimiter: str
    titles_file: str
    titles_delimiter: str
    header: str = ""  # part of the first line of ratings_file; empty if the files have no header


ARCHIVE_LAYOUTS = [
    ArchiveLayout("u.data", "\t", "u.item", "|"),
    ArchiveLayout("ratings.dat", "::", "movies.dat", "::"),
    ArchiveLayout("ratings.csv", ",", "movies.csv", ",", "userId,movieId,rating,timestamp"),
    ArchiveLayout("ml-100k.inter", "\t", "ml-100k.item", "\t", "user_id:token\titem_id:token"),
]


def read_movielens_archive(path: Path, settings: SourceSettings) -> EventLog | None:
    """Return the archive's ratings, or None if it has no MovieLens layout."""
    with _open_archive(path) as (archive, members):
        layout = _detect_layout(archive, members)
        if layout is None:
            return None
        member = members[layout.ratings_file]
        check_size(path, member.file_size, MEMORY_PER_BYTE, settings)
        return EventLog(_read_events(archive, member, layout), is_movielens=True)


def read_movielens_items(path: Path, settings: SourceSettings) -> ItemsFile | None:
    """Return the archive's movies, as item, title, genres and year, or None if it lists none."""
    with _open_archive(path) as (archive, members):
        layout = _detect_layout(archive, members)
        if layout is None or layout.titles_file not in members:
            return None
        member = members[layout.titles_file]
        check_size(path, member.file_size, MEMORY_PER_BYTE, settings)
        movies = _parse_movies(_read_movie_cells(archive, member, layout), layout)
    label = f"{path}/{layout.titles_file}"
    table = build_raw_table(movies, label, movies.column_names, lambda _: label)
    return ItemsFile(table, id_index=0, title_index=1)


@contextmanager
def _open_archive(path: Path) -> Iterator[tuple[zipfile.ZipFile, dict[str, zipfile.ZipInfo]]]:
    """Yield the archive, and its members by file name. An error in reading it is a UserError."""
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive, {PurePosixPath(info.filename).name: info for info in archive.infolist()}
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError) as error:
        raise UserError(
            f"{path} cannot be read ({error}). Download it again, "
            "or extract it and set source.path to the file of interactions."
        ) from None


def _detect_layout(
    archive: zipfile.ZipFile, members: dict[str, zipfile.ZipInfo]
) -> ArchiveLayout | None:
    for layout in ARCHIVE_LAYOUTS:
        if layout.ratings_file in members:
            with archive.open(members[layout.ratings_file]) as file:
                first_line = file.readline(MAX_HEADER_BYTES)
            return layout if layout.header.encode() in first_line else None
    return None


def _read_events(
    archive: zipfile.ZipFile, member: zipfile.ZipInfo, layout: ArchiveLayout
) -> pa.Table:
    column_names = list(COLUMN_TYPES)
    if layout.ratings_delimiter == "::":  # Arrow splits at each colon, which gives empty columns
        column_names = [USER, "empty1", ITEM, "empty2", RATING, "empty3", TIME]
    with archive.open(member) as file:
        if layout.header:
            file.readline()
        return parse_csv(
            file,
            member.file_size,
            csv.ReadOptions(column_names=column_names),
            csv.ParseOptions(delimiter=layout.ratings_delimiter[0]),
            csv.ConvertOptions(
                column_types=COLUMN_TYPES, include_columns=list(COLUMN_TYPES), null_values=[]
            ),
        )


def _read_movie_cells(
    archive: zipfile.ZipFile, member: zipfile.ZipInfo, layout: ArchiveLayout
) -> pa.Table:
    """Return as many columns of strings as u.item has. Those that the member lacks are null."""
    is_latin1 = not layout.header and "10M" not in member.filename  # only ML-100K and ML-1M
    text = archive.read(member).decode("latin-1" if is_latin1 else "utf-8", errors="replace")
    if layout.titles_delimiter == ",":
        parse_options = csv.ParseOptions()
    else:
        text = text.replace(layout.titles_delimiter, "\t")
        parse_options = csv.ParseOptions(delimiter="\t", quote_char=False)
    data = text.encode()
    column_count = FIRST_FLAG_INDEX + len(FLAGGED_GENRES)
    column_types = {f"f{index}": pa.string() for index in range(column_count)}  # Arrow's names
    return parse_csv(
        io.BytesIO(data),
        len(data),
        csv.ReadOptions(autogenerate_column_names=True, skip_rows=1 if layout.header else 0),
        parse_options,
        csv.ConvertOptions(
            column_types=column_types,
            include_columns=list(column_types),
            include_missing_columns=True,
        ),
    )


def _parse_movies(cells: pa.Table, layout: ArchiveLayout) -> pa.Table:
    years = [TITLE_YEAR.match(title or "") for title in cells[1].to_pylist()]
    year_texts = [match[1] if match else "" for match in years]
    genres = cells[2].to_pylist()
    if layout.titles_file == "u.item":
        flags = zip(
            *(column.to_pylist() for column in cells.columns[FIRST_FLAG_INDEX:]), strict=True
        )
        genres = [
            TAG_SEPARATOR.join(compress(FLAGGED_GENRES, (flag == "1" for flag in row)))
            for row in flags
        ]
    elif layout.titles_file == "ml-100k.item":  # RecBole moves the year to its own column
        year_texts = [
            year if year and year.isdigit() else title_year
            for year, title_year in zip(cells[2].to_pylist(), year_texts, strict=True)
        ]
        genres = [TAG_SEPARATOR.join((text or "").split()) for text in cells[3].to_pylist()]
    genres = ["" if text in (None, *MISSING_GENRES) else text for text in genres]
    return build_table(
        item=cells[0],
        title=cells[1],
        genres=build_string_array(genres),
        year=build_string_array(year_texts),
    )
