"""Every file of a given split is read or reported, with the same result in every format."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import csv

from ncf.ingest.split_files import detect_split_names
from ncf.preprocessing.binarize import BinarizeSettings, binarize_interactions
from ncf.preprocessing.reindex import reindex_log
from ncf.preprocessing.split import split_interactions
from ncf.preprocessing.split_settings import SplitSettings
from tests.ingest.reading import read_log


def write_events(path, steps, has_time=True):
    """Write one row for each of 10 users and each step. A step has the same item in every file."""
    rows = [
        {"user": f"u{user}", "item": f"i{user + step}", "time": 1_700_000_000 + 99 * step + user}
        for user in range(10)
        for step in steps
    ]
    table = pa.Table.from_pylist(rows)
    if not has_time:
        table = table.drop_columns("time")
    write_table = pq.write_table if path.suffix == ".parquet" else csv.write_csv
    write_table(table, path)


def count_split_rows(log, validation):
    reindexed = reindex_log(log)
    interactions = binarize_interactions(reindexed.interactions, BinarizeSettings()).interactions
    result = split_interactions(interactions, SplitSettings(method="given", validation=validation))
    return [len(result.tables[name]) for name in ("train", "validation", "test")]


@pytest.mark.parametrize("has_time", [True, False])
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_pairs_in_train_and_test_stay_in_train(tmp_path, suffix, has_time):
    write_events(tmp_path / f"train.{suffix}", range(5), has_time)
    write_events(tmp_path / f"test.{suffix}", range(3, 6), has_time)
    log = read_log(tmp_path)
    assert count_split_rows(log, validation=False) == [50, 0, 10]
    assert log.messages[-1].startswith("20 (user, item) pair(s) are in both the train and the test")


@pytest.mark.parametrize("name", ["eval.csv", "tune.csv", "Evaluation.parquet", "valid.csv"])
def test_validation_file_is_read_under_common_names(tmp_path, name):
    write_events(tmp_path / "train.csv", range(4))
    write_events(tmp_path / name, [4])
    write_events(tmp_path / "test.csv", [5])
    log = read_log(tmp_path)
    assert count_split_rows(log, validation=True) == [40, 10, 10]
    assert log.messages[-1].endswith(f"train.csv (train), {name} (validation), test.csv (test).")


@pytest.mark.parametrize(
    "expected",
    [
        {"train.csv": "train", "dev.csv": "validation", "eval.csv": "test"},
        {"train.csv": "train", "tune.csv": "validation", "holdout.csv": "test"},
        {"train.csv": "train", "valid.csv": "validation", "test.csv": "test", "eval.csv": None},
        {"a.train.inter": "train", "a.eval.inter": "validation", "a.test.inter": "test"},
        {"train.csv": "train", "test_eval.csv": "test", "eval_results.csv": None, "eval.sh": None},
        {"train.csv": None, "tune.csv": None},
    ],
)
def test_file_names_map_to_splits(tmp_path, expected):
    split_names = detect_split_names([tmp_path / name for name in expected])
    assert {name: split_names.get(tmp_path / name) for name in expected} == expected


def test_unread_files_of_a_split_are_reported(tmp_path):
    for step, name in enumerate(["train.csv", "test.csv", "extra.csv", "test_negatives.csv"]):
        write_events(tmp_path / name, [2 * step, 2 * step + 1])
    (tmp_path / ".gitignore").write_text("*")
    (tmp_path / "titles.csv").write_text("item,title\ni1,Tea\n")
    messages = read_log(tmp_path, items=str(tmp_path / "titles.csv")).messages
    unread_paths = f"{tmp_path / 'extra.csv'}, {tmp_path / 'test_negatives.csv'}"
    assert f"Files not read: {unread_paths}" in messages


def test_unread_files_among_parquet_parts_are_reported(tmp_path):
    write_events(tmp_path / "part-0.parquet", range(3))
    write_events(tmp_path / "part-1.csv", range(3, 6))
    (tmp_path / "_SUCCESS").touch()
    assert read_log(tmp_path).messages[0].endswith(f"Files not read: {tmp_path / 'part-1.csv'}")
