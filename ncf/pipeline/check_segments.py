"""Reject a misspelled name in evaluate.segments before any model is trained."""

from difflib import get_close_matches
from pathlib import Path

from ncf.core.errors import UserError
from ncf.core.settings import Params, load_settings
from ncf.ingest.settings import SourceSettings
from ncf.pipeline.dvc import read_stages
from ncf.results.aggregation import EvaluateSettings
from ncf.results.segmentation import BUILT_IN_SEGMENTS

MISSPELLING_SIMILARITY = 0.85  # difflib's ratio, from which a name counts as a built-in one's typo


def check_segment_names(params: Params) -> None:
    """Raise UserError for a name that is neither built in nor a column of the source.

    The columns of a source that has yet to be downloaded or generated are checked by `evaluate`.
    """
    segment_names = load_settings(params, "evaluate", EvaluateSettings).segments
    column_names = [name for name in segment_names if name not in BUILT_IN_SEGMENTS]
    if not column_names:
        return
    from ncf.ingest.extra_columns import ExtraColumnReader
    from ncf.ingest.source_columns import UnknownColumnError

    source = load_settings(params, "source", SourceSettings)
    if not _is_on_disk(source):
        for name in column_names:
            if matches := get_close_matches(name, BUILT_IN_SEGMENTS, 1, MISSPELLING_SIMILARITY):
                raise UserError(f"evaluate.segments has {name!r}. Did you mean `{matches[0]}`?")
        return
    reader = ExtraColumnReader(source, "evaluate.segments")
    errors = []
    for name in column_names:
        try:
            reader.locate_column(name, list(BUILT_IN_SEGMENTS))
        except UnknownColumnError as error:
            errors.append(str(error))
        except UserError:
            break  # reindex explains an unreadable source, with the params that read it
    if errors:
        raise UserError("\n".join(errors))


def _is_on_disk(source: SourceSettings) -> bool:
    """Return whether the source's files exist, and no stage may rewrite them."""
    from ncf.ingest.source_files import find_first_event_path

    generated_paths = [
        out for stage in read_stages().values() if stage.command for out in stage.outs
    ]
    return (
        all(
            path.exists() and not any(map(path.is_relative_to, generated_paths))
            for path in map(Path, source.input_paths.values())
        )
        and find_first_event_path(source).exists()
    )
