"""Segments from the files of a source and its split, against the rows that were written."""

from pathlib import Path

import pandas as pd
import pytest

from ncf.core.errors import UserError
from ncf.core.files import read_table
from ncf.ingest.reader import read_source
from ncf.ingest.settings import SourceSettings
from ncf.pipeline import check_segments
from ncf.preprocessing.binarize import BinarizeSettings, write_binarized
from ncf.preprocessing.reindex import write_reindexed
from ncf.preprocessing.split import write_split
from ncf.preprocessing.split_settings import SplitSettings
from ncf.results.segmenter import Segmenter
from tests.logs import create_clustered_events, write_movielens_zip

USER_COUNT = 40
DATA_DIRECTORY = Path("data")
WRITERS = {
    "log.csv": lambda frame, path: frame.to_csv(path, index=False, sep=";"),
    "log.parquet": lambda frame, path: frame.to_parquet(path),
    "log.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "log.xlsx": lambda frame, path: frame.to_excel(path, index=False),
}


@pytest.fixture(autouse=True)
def enter_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def build_log():
    """Return four events a user. User n's last is on item i{n % 30}, and on a phone if n < 10."""
    rows = []
    for user in range(USER_COUNT):
        items = [f"i{30 + (user + step) % 7}" for step in range(3)] + [f"i{user % 30}"]
        devices = ["tv", "tv", "kiosk", "phone" if user < 10 else "laptop"]
        rows.append((None, items[3], 1, 1_700_000_003, "no user", ""))
        rows.append((f"u{user}", items[3], -1, 1_700_000_003, "returned", ""))
        for step, (item, device) in enumerate(zip(items, devices, strict=True)):
            rows.append((f"u{user}", item, 1, 1_700_000_000 + step, device, f"u{user}@example.org"))
    return pd.DataFrame(rows, columns=["user", "item", "rating", "timestamp", "Device", "contact"])


def run_split(source, repeats="drop", **split_settings):
    write_reindexed(read_source(SourceSettings(**source)), DATA_DIRECTORY)
    write_binarized(BinarizeSettings(repeats=repeats), DATA_DIRECTORY)
    write_split(SplitSettings(**split_settings), DATA_DIRECTORY)


def read_segment_users(source, name, split_name="test"):
    """Return the ids of each segment's users."""
    held_out = read_table(f"data/split/{split_name}.parquet")
    ids = read_table("data/reindexed/users.parquet")["id"].take(held_out["user"]).to_numpy()
    segmenter = Segmenter(DATA_DIRECTORY, {"source": source})
    masks = segmenter.build_segmentation(name, split_name, held_out).masks
    return {label: set(ids[mask]) for label, mask in masks.items()}


def name_users(numbers):
    return {f"u{number}" for number in numbers}


DEVICE_USERS = {"laptop": name_users(range(10, 40)), "phone": name_users(range(10))}


@pytest.fixture
def source():
    build_log().to_csv("log.csv", index=False)
    items = pd.DataFrame({"item": [f"i{n}" for n in [*range(28), 0, 99]]})
    items["title"] = "Title of " + items["item"]
    items["tags"] = [["even", "any"] if n % 2 == 0 else ["any"] for n in range(28)] + [["any"], []]
    items["Device"] = ["old"] * 28 + ["new"] * 2
    items.to_parquet("items.parquet")
    settings = {"path": "log.csv", "items": "items.parquet"}
    run_split(settings)
    return settings


@pytest.mark.parametrize("path", WRITERS)
def test_log_column_has_the_value_of_the_held_out_row(path):
    WRITERS[path](build_log(), path)
    run_split({"path": path})
    assert read_segment_users({"path": path}, "device") == DEVICE_USERS
    assert read_segment_users({"path": path}, "Device", "validation") == {
        "kiosk": name_users(range(40))
    }


def test_given_split_is_read_from_each_file_in_its_own_column_order():
    log = build_log()
    is_test = log["timestamp"] == log["timestamp"].max()
    Path("given").mkdir()
    log[~is_test].to_csv("given/train.csv", index=False)
    log[is_test].iloc[:, ::-1].to_csv("given/test.csv", index=False)
    run_split({"path": "given"}, method="given")
    assert read_segment_users({"path": "given"}, "Device") == DEVICE_USERS


def test_movielens_archive_is_segmented_by_rating_and_genres():
    events = create_clustered_events()
    write_movielens_zip("small.zip", events)
    run_split({"path": "small.zip"})
    last_ratings = {str(user): str(rating) for user, _, rating, _ in events}
    expected = {
        rating: {user for user in last_ratings if last_ratings[user] == rating}
        for rating in "12345"
    }
    assert read_segment_users({"path": "small.zip"}, "rating") == expected
    assert read_segment_users({"path": "small.zip"}, "genres") == {"Drama": set(last_ratings)}


def test_log_may_grow_after_the_run_but_must_keep_its_held_out_events(source):
    log = build_log()
    later_rows = log.assign(timestamp=log["timestamp"] + 9, Device="watch")
    pd.concat([later_rows, log[::-1]]).to_csv("log.csv", index=False)
    assert read_segment_users(source, "Device") == DEVICE_USERS
    log[:-1].to_csv("log.csv", index=False)
    with pytest.raises(UserError, match="lacks 1 of the run's held-out events"):
        read_segment_users(source, "Device")


def test_item_counts_under_each_of_its_tags_and_an_unlisted_item_is_missing(source):
    listed_users = [user for user in range(USER_COUNT) if user % 30 < 28]
    assert read_segment_users(source, "tags") == {
        "any": name_users(listed_users),
        "even": name_users(user for user in listed_users if user % 2 == 0),
        "(missing)": {"u28", "u29"},
    }
    assert read_segment_users(source, "items.Device")["(other)"] == {"u0", "u30"}


def test_activity_and_popularity_count_only_earlier_periods(source):
    all_users = name_users(range(USER_COUNT))
    assert read_segment_users(source, "user_activity", "validation") == {"2+": all_users}
    assert read_segment_users(source, "user_activity") == {"3+": all_users}
    assert read_segment_users(source, "item_popularity") == {"0": all_users}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("user", "it is the user id"),
        ("contact", "no value in .* is shared by 5 users"),
        ("title", "another value for most items"),
        ("Devise", "not a column of log.csv or items.parquet. Did you mean `Device`"),
    ],
)
def test_identifying_or_unknown_column_is_rejected(source, name, message):
    with pytest.raises(UserError, match=message):
        read_segment_users(source, name)


@pytest.mark.parametrize("path", ["log.csv", "not-generated-yet.csv"])
def test_misspelled_segment_fails_the_params_check(source, monkeypatch, path):
    monkeypatch.setattr(check_segments, "read_stages", dict)
    params = {"source": source | {"path": path}, "evaluate": {"segments": ["tags", "user_activty"]}}
    with pytest.raises(UserError, match=r"^[^\n]*'user_activty'.*Did you mean `user_activity`\?$"):
        check_segments.check_segment_names(params)
