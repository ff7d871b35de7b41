"""Convert between a Recommender and an export directory."""

from collections.abc import Mapping
from pathlib import Path

from ncf.artifacts.export import Export, read_export, write_export
from ncf.serving.recommender import Recommender


def read_recommender(export_directory: Path, *, trust_code: bool = False) -> Recommender:
    """Load an export. `trust_code` allows one outside the current project to run its code."""
    export = read_export(export_directory, trust_code=trust_code)
    return Recommender(
        export.model,
        export.users,
        export.items,
        export.seen,
        export.events,
        export.metadata,
        export.catalog,
    )


def write_recommender(
    recommender: Recommender, origin: Mapping[str, object], export_directory: Path
) -> None:
    """Write an export. `origin` holds further keys of its model.json."""
    export = Export(
        recommender.model,
        recommender.users,
        recommender.items,
        recommender.seen,
        recommender.events,
        recommender.metadata,
        recommender.catalog,
    )
    write_export(export, origin, recommender.is_item_modeled, export_directory)
