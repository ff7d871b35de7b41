"""Run the pipeline's stages on a DataFrame in a temporary directory, without DVC or a project."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from ncf.artifacts.model_directory import fit_and_write_model, read_model_spec
from ncf.core.errors import UserError
from ncf.core.files import read_json
from ncf.core.settings import Params, format_suggestion, parse_settings
from ncf.ingest.ambiguity import read_or_suggest_settings
from ncf.ingest.attributes import add_attributes
from ncf.ingest.column_lookup import format_column_list
from ncf.ingest.event_log import EventLog
from ncf.ingest.events import parse_events
from ncf.ingest.formats.raw_table import RawTable
from ncf.ingest.frames import read_frame
from ncf.ingest.items_file import SETTING_LABEL, map_item_columns, open_items_table
from ncf.ingest.settings import NO_TITLES_PATH, SourceSettings
from ncf.ingest.source_columns import SourceColumns
from ncf.models import load_model_spec
from ncf.models._members import has_members, select_members
from ncf.pipeline.check_params import PIPELINE_BLOCKS
from ncf.pipeline.run_settings import RunSettings
from ncf.preprocessing.binarize import write_binarized
from ncf.preprocessing.evaluation_set import write_evaluation_sets
from ncf.preprocessing.negatives import write_negatives
from ncf.preprocessing.reindex import write_reindexed
from ncf.preprocessing.split import write_split
from ncf.results.aggregation import DETAILS_FILE, write_metrics
from ncf.results.segmentation import BUILT_IN_SEGMENTS

BLOCK_NAMES = ["source", "binarize", "split", "negatives", "evaluate_set", "evaluate"]


def evaluate_frame(
    events: pd.DataFrame,
    items: pd.DataFrame | None,
    models: Mapping[str, Params],
    seed: int,
    blocks: Params,
) -> tuple[dict[str, Any], list[str]]:
    """Return the content of metrics/details.json for `models` on `events`, and any warnings.

    `models` maps each model's name to its settings. `blocks` has any of BLOCK_NAMES.
    """
    settings = _parse_blocks(blocks)
    if not set(settings["evaluate"].segments) <= BUILT_IN_SEGMENTS.keys():
        raise UserError(
            "evaluate.segments names a column, but `evaluate` returns no metrics by segment. "
            "Remove it, or use `ncf metrics --by` in a project."
        )
    run_block: dict[str, Any] = {model_name: [seed] for model_name in models}
    params = {**blocks, **models, "run": run_block}
    _validate_models(list(models), params)
    log, warnings = _read_frames(events, items, settings["source"])
    with TemporaryDirectory(prefix="ncf-") as directory_name:
        root = Path(directory_name)
        data_directory = root / "data"
        write_reindexed(log, data_directory)
        write_binarized(settings["binarize"], data_directory)
        write_split(settings["split"], data_directory)
        write_negatives(settings["negatives"], data_directory)
        write_evaluation_sets(settings["evaluate_set"], settings["negatives"].count, data_directory)
        for model_name in sorted(models, key=has_members):  # a blend follows its members
            spec = read_model_spec(model_name, seed, params, data_directory=data_directory)
            fit_and_write_model(spec, data_directory)
        model_directories = RunSettings(**run_block).get_model_directories(data_directory)
        write_metrics(model_directories, settings["evaluate"], root)
        return read_json(root / DETAILS_FILE), warnings


def _read_frames(
    events: pd.DataFrame, items: pd.DataFrame | None, settings: SourceSettings
) -> tuple[EventLog, list[str]]:
    """Return the log of `events` with the attributes that `settings` names, and any warnings."""
    items_table = None
    if items is not None:
        items_table = replace(read_frame(items), label="The DataFrame in `items`")
        if not settings.item_columns.attribute_names:
            raise UserError(
                "`items` is given, but none of its columns is named as an attribute. Pass "
                'source={"item_columns": {"features": [...], "text": [...]}}, with names from: '
                f"{format_column_list(items_table)}."
            )
    if items is events:  # it has held-out rows, so its columns count as those of the log
        items_table = None
    warnings: list[str] = []
    parse_tables = partial(_parse_tables, read_frame(events), items_table, warnings)
    return read_or_suggest_settings(parse_tables, settings), warnings


def _parse_tables(
    events: RawTable, items: RawTable | None, warnings: list[str], settings: SourceSettings
) -> EventLog:
    """Return the log with its attributes, and append to `warnings`."""
    log = parse_events(events, settings)
    if not settings.item_columns.attribute_names:
        return log
    tables = [] if items is None else [items]
    if settings.items != NO_TITLES_PATH:
        tables.append(open_items_table(Path(settings.items), settings))
    files = [
        map_item_columns(table, settings.item_columns, requires_title=False) for table in tables
    ]
    columns = SourceColumns(settings, SETTING_LABEL, files, Path(events.label), events)
    log, attribute_warnings = add_attributes(log, columns)
    warnings += attribute_warnings
    return log


def _parse_blocks(blocks: Params) -> dict[str, Any]:
    """Return the settings of each of BLOCK_NAMES, with the defaults for an absent block."""
    for name in blocks:
        if name not in BLOCK_NAMES:
            raise UserError(
                f"Invalid argument `{name}`: expected a block of params.yaml that `evaluate` "
                f"uses. {format_suggestion(name, BLOCK_NAMES)}"
            )
    return {
        name: parse_settings(blocks.get(name, {}), name, PIPELINE_BLOCKS[name])
        for name in BLOCK_NAMES
    }


def _validate_models(model_names: list[str], params: Params) -> None:
    """Raise UserError for invalid settings, or a model that is listed before its parent."""
    for index, model_name in enumerate(model_names):
        spec = load_model_spec(model_name, params)
        for parent_name in spec.parents:
            if parent_name not in model_names[:index]:
                raise UserError(
                    f"{model_name} is initialized from {parent_name}. "
                    f"List {parent_name} before it in `models`."
                )
        spec.settings.check_against(params)
        select_members(model_name, params, 0)
