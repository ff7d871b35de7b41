"""Each MovieLens archive layout gives the same ratings and titles."""

import pytest

from ncf.core.errors import UserError
from ncf.ingest.movielens import read_movielens_archive
from ncf.ingest.reader import read_source
from ncf.ingest.settings import SourceSettings
from ncf.preprocessing.reindex import reindex_log
from tests.ingest.file_builders import build_zip
from tests.ingest.reading import read_log
from tests.logs import write_movielens_zip

ROWS = [["7", "20", "4.5", "100"], ["3", "10", "1", "50"], ["7", "10", "2", "70"]]
TITLE = 'Misérables: "Les", The'


def format_ratings(delimiter):
    return "".join(delimiter.join(row) + "\n" for row in ROWS)


ARCHIVE_MEMBERS = {  # by dataset name
    "100k": {
        "ml-100k/u.data": format_ratings("\t"),
        "ml-100k/u.item": f"20|{TITLE}|x\n".encode("latin-1"),
    },
    "1m": {
        "ml-1m/ratings.dat": format_ratings("::"),
        "ml-1m/movies.dat": f"20::{TITLE}::x\n".encode("latin-1"),
    },
    "10m": {
        "ml-10M100K/ratings.dat": format_ratings("::"),
        "ml-10M100K/movies.dat": f"20::{TITLE}::x\n",
    },
    "32m": {
        "ml-32m/ratings.csv": "userId,movieId,rating,timestamp\r\n" + format_ratings(","),
        "ml-32m/movies.csv": 'movieId,title,genres\n20,"Misérables: ""Les"", The",x\n',
    },
}


def read_archive(directory, content):
    path = directory / "a.zip"
    path.write_bytes(content)
    return read_movielens_archive(path, SourceSettings())


@pytest.mark.parametrize("dataset_name", ARCHIVE_MEMBERS)
def test_ids_are_indexed_in_order_of_first_appearance(dataset_name, tmp_path):
    result = reindex_log(read_log(tmp_path / "a.zip", build_zip(ARCHIVE_MEMBERS[dataset_name])))
    assert result.interactions.to_pydict() == {
        "user": [0, 1, 0],
        "item": [0, 1, 1],
        "rating": [4.5, 1, 2],
        "time": [100, 50, 70],
    }
    assert result.users.to_pydict() == {"user": [0, 1], "id": ["7", "3"]}
    assert result.items.to_pydict() == {"item": [0, 1], "id": ["20", "10"], "title": [TITLE, None]}


def test_other_archive_returns_none(tmp_path):
    assert read_archive(tmp_path, build_zip({"notes.txt": "x"})) is None


def test_truncated_archive_is_rejected(tmp_path):
    with pytest.raises(UserError, match="Download it again"):
        read_archive(tmp_path, build_zip(ARCHIVE_MEMBERS["1m"])[:-30])


def test_event_column_is_rejected(tmp_path):
    write_movielens_zip(tmp_path / "ml.zip", [(1, 2, 3, 4)])
    with pytest.raises(UserError, match="MovieLens archive, which has no event types"):
        read_source(SourceSettings(path=str(tmp_path / "ml.zip"), columns={"event": "type"}))
