"""Add the other columns of the source's items files to a model's catalog, for list filters."""

from contextlib import chdir
from dataclasses import replace
from pathlib import Path

from ncf.artifacts import keys
from ncf.core.arrow import build_table
from ncf.core.ids import find_ids
from ncf.ingest.catalog import read_source_catalog
from ncf.ingest.settings import SourceSettings
from ncf.ingest.source_files import list_source_files
from ncf.serving.catalog import CatalogUpdate
from ncf.serving.catalog_columns import COLUMN_PREFIX
from ncf.serving.recommender import Recommender


def add_catalog_columns(recommender: Recommender, source: SourceSettings) -> CatalogUpdate:
    """Return `recommender` with a `column:NAME` for each column. An unlisted item has nulls."""
    result = read_source_catalog(source)
    if result is None:
        return CatalogUpdate(recommender, [])
    source_catalog, warnings = result
    row_indices = find_ids(recommender.items[keys.ID_COLUMN], source_catalog[keys.ID_COLUMN])
    columns = {name: recommender.catalog[name] for name in recommender.catalog.column_names}
    for name in source_catalog.column_names:
        if name.startswith(COLUMN_PREFIX):
            columns[name] = source_catalog[name].take(row_indices)
    return CatalogUpdate(replace(recommender, catalog=build_table(**columns)), warnings)


def add_available_catalog_columns(
    recommender: Recommender, source: SourceSettings, project_root: Path
) -> Recommender:
    """Like `add_catalog_columns`, but a clone that pulled only the outputs gets no columns."""
    with chdir(project_root):  # the source's paths are relative to it
        if not Path(source.path).exists():
            return recommender
        files = list_source_files(source)
        if not all(path.exists() for path in [*files.event_paths, *files.title_paths]):
            return recommender
        return add_catalog_columns(recommender, source).recommender
