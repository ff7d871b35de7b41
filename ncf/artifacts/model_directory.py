"""Fit a model, and store its weights, ranks and top items in data/models/NAME/SEED."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from ncf.artifacts import keys
from ncf.artifacts.stored_model import describe_model, restore_model_spec
from ncf.core.arrow import get_column
from ncf.core.csr import sort_unique
from ncf.core.files import read_json, write_json, write_table
from ncf.core.settings import DATA_DIRECTORY, Params
from ncf.core.tensor_files import read_weights, write_weights
from ncf.data.dataset import Dataset
from ncf.models import load_model_spec
from ncf.models._members import has_members, select_members
from ncf.protocol import result_keys
from ncf.protocol.metrics import (
    RANKINGS,
    RESTRICTED_RANKINGS,
    compute_exact_mean,
    compute_metric_by_seed,
)
from ncf.protocol.model import Weights
from ncf.protocol.model_spec import ModelSpec
from ncf.protocol.runner import SplitResult, run_protocol

WEIGHT_FILES = {"validation": "validation.safetensors", "test": "model.safetensors"}  # by split
PRINTED_METRICS = ("hr@10", "ndcg@10")


def get_model_directory(model_name: str, seed: int, data_directory: Path = DATA_DIRECTORY) -> Path:
    return data_directory / "models" / model_name / str(seed)


def read_model_spec(
    model_name: str,
    seed: int,
    params: Params,
    split_names: Sequence[str] = tuple(WEIGHT_FILES),
    data_directory: Path = DATA_DIRECTORY,
) -> ModelSpec:
    """Return the model's validated spec, with its parents' stored weights for `split_names`."""
    spec = load_model_spec(model_name, params, seed)
    spec.settings.check_against(params)
    if has_members(model_name):
        member_directories = [
            get_model_directory(name, member_seed, data_directory)
            for name, member_seed in select_members(model_name, params, seed).items()
        ]
        spec = spec.with_members(
            [
                restore_model_spec(read_json(path / keys.METADATA_FILE))
                for path in member_directories
            ]
        )
    parents = {}
    for parent_name in spec.parents:
        parent_seed = spec.get_parent_seed(parent_name)
        parent_directory = get_model_directory(parent_name, parent_seed, data_directory)
        parents[parent_name] = _read_weights_by_split(parent_directory, split_names)
    return replace(spec, parents=parents)


def fit_and_write_model(
    spec: ModelSpec, data_directory: Path, checkpoint_directory: Path | None = None
) -> str:
    """Run the protocol, write the model directory, and return a line of metrics for each split."""
    model_directory = get_model_directory(spec.name, spec.seed, data_directory)
    dataset = Dataset(data_directory)
    spec = spec.resolve_defaults(dataset.train)
    lines = []
    for result in run_protocol(spec, dataset, checkpoint_directory):
        _write_split_result(spec, result, model_directory)
        lines.append(format_metrics_line(result.split_name, result.ranks, _list_remarks(result)))
    return "\n".join(lines)


def format_metrics_line(split_name: str, ranks: pa.Table, remarks: Sequence[str] = ()) -> str:
    """Return one line with the PRINTED_METRICS of each ranking, the user count and `remarks`."""
    metric_texts = []
    rankings = [*RANKINGS, *RESTRICTED_RANKINGS]
    if result_keys.REPEAT_RANK_COLUMN not in ranks.column_names:  # with repeats, unseen is shown
        rankings.append(result_keys.NEW_RANK_COLUMN)
    for ranking in rankings:
        for metric in PRINTED_METRICS:
            values = compute_metric_by_seed([ranks], ranking, metric)[0]
            if len(values):
                metric_texts.append(f"{ranking} {metric.upper()} {compute_exact_mean(values):.4f}")
    summary = ", ".join(metric_texts) or "too few items listed for K = 10"
    user_count = len(sort_unique(get_column(ranks, result_keys.USER_COLUMN)))
    noun = "users" if user_count > 1 else "user"
    details = ", ".join([f"{user_count:,} {noun}", *remarks])
    return f"{split_name + ':':<11} {summary} ({details})"


def _read_weights_by_split(model_directory: Path, split_names: Sequence[str]) -> dict[str, Weights]:
    weights_by_split: dict[str, Weights] = {}
    for split_name in split_names:
        path = model_directory / WEIGHT_FILES[split_name]
        if split_name == "test" or path.exists():  # a dataset may have no validation split
            weights_by_split[split_name], _ = read_weights(path)
    return weights_by_split


def _write_split_result(spec: ModelSpec, result: SplitResult, model_directory: Path) -> None:
    history = result.training_history
    split_name = result.split_name
    metadata = {
        **describe_model(replace(spec, settings=result.settings)),
        keys.USER_COUNT: result.interactions.shape.users,
        keys.ITEM_COUNT: result.interactions.shape.items,
        keys.FITTED_ON: result.fitted_on,
        keys.EPOCHS: history.chosen_epoch if history else None,
        keys.FALLBACK: result.model.fallback,
    }
    write_weights(result.model.weights(), metadata, model_directory / WEIGHT_FILES[split_name])
    write_table(result.ranks, model_directory / keys.RANKS_FILE_PATTERN.format(split_name))
    write_table(result.top_items, model_directory / keys.TOP_FILE_PATTERN.format(split_name))
    metadata[keys.USES_ORDER] = result.model.uses_order
    metadata[keys.CURVE] = [epoch.to_metadata() for epoch in history.curve] if history else []
    write_json(metadata, model_directory / keys.METADATA_FILE)


def _list_remarks(result: SplitResult) -> list[str]:
    remarks = []
    if result.training_history:
        remarks.append(f"epoch {result.training_history.chosen_epoch}")
    if result.model.fallback:
        remarks.append("blended with popularity")
    return remarks
