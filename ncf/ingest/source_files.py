"""List the files of a source, and open those that describe its items."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ncf.ingest.descriptor import read_descriptor
from ncf.ingest.items_file import ItemsFile, map_item_columns, open_items_table
from ncf.ingest.movielens import read_movielens_items
from ncf.ingest.settings import DOWNLOAD_DIRECTORY, NO_TITLES_PATH, SourceSettings
from ncf.ingest.split_files import detect_split_names


class SourceFiles(NamedTuple):
    event_paths: list[Path]  # concatenated in order, unless there is a given split
    split_candidates: list[Path]  # the entries of the source's directory or descriptor
    title_paths: list[Path]  # in order of precedence


def list_source_files(settings: SourceSettings) -> SourceFiles:
    source_path = Path(settings.path)
    title_paths = [] if settings.items == NO_TITLES_PATH else [Path(settings.items)]
    if settings.is_descriptor:
        remote_files = read_descriptor(source_path).files
        event_paths = [DOWNLOAD_DIRECTORY / file.name for file in remote_files if not file.titles]
        title_paths += [DOWNLOAD_DIRECTORY / file.name for file in remote_files if file.titles]
        entries = event_paths
    else:
        event_paths = [source_path]
        entries = sorted(source_path.iterdir()) if source_path.is_dir() else []
    resolved_title_paths = {path.resolve() for path in title_paths}
    split_names = detect_split_names(entries)  # a training file may supply the titles too
    split_candidates = [
        path
        for path in entries
        if path in split_names or path.resolve() not in resolved_title_paths
    ]
    return SourceFiles(event_paths, split_candidates, title_paths)


def find_first_event_path(settings: SourceSettings) -> Path:
    """Return the source's first file of events, which in a given split is a training file."""
    files = list_source_files(settings)
    split_names = detect_split_names(files.split_candidates)
    train_paths = [path for path, split_name in split_names.items() if split_name == "train"]
    return (train_paths or files.event_paths)[0]


def open_items_files(settings: SourceSettings) -> list[ItemsFile]:
    """Return source.items, a descriptor's files of titles, and a MovieLens archive's movies."""
    files = list_source_files(settings)
    event_paths = [*files.event_paths, *detect_split_names(files.split_candidates)]
    resolved_event_paths = {path.resolve() for path in event_paths}
    columns = settings.item_columns
    items_files = []
    for path in files.title_paths:
        table = open_items_table(path, settings)
        file = map_item_columns(table, columns, requires_title=not columns.attribute_names)
        items_files.append(replace(file, is_log=path.resolve() in resolved_event_paths))
    for path in files.event_paths:
        if path.suffix.lower() == ".zip" and (movies := read_movielens_items(path, settings)):
            items_files.append(movies)
    return items_files
