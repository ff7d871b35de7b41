"""Evaluate one entry of `outside`, and store its ranks in a model directory."""

from pathlib import Path

from ncf.artifacts import keys
from ncf.artifacts.export_files import MANIFEST_FILE
from ncf.artifacts.model_directory import format_metrics_line, get_model_directory
from ncf.core.files import write_json, write_table
from ncf.data.dataset import Dataset
from ncf.data.split_files import TRAINING_SPLITS
from ncf.external.export_model import DataLeakageError, ExportModel
from ncf.external.list_model import ListModel
from ncf.external.model import EXTERNAL_SEED, ExternalModel, evaluate_external_model
from ncf.external.provenance import ListsRecord, get_record_path, verify_lists, write_records
from ncf.external.split_tables import DatasetWithIds
from ncf.ingest.rankings import read_rankings
from ncf.serving.storage import read_recommender


def write_external_results(name: str, path: Path, is_selected: bool, data_directory: Path) -> str:
    """Evaluate the export or the lists at `path`, and return the stage's summary."""
    if not is_selected:
        _write_placeholder(name, data_directory)
        return f"{name} is not in run.outside, so it is not evaluated."
    dataset_with_ids = DatasetWithIds(Dataset(data_directory))
    split_names = [
        split_name
        for split_name in TRAINING_SPLITS
        if len(dataset_with_ids.dataset.read_candidates(split_name).users)
    ]
    if (path / MANIFEST_FILE).exists():
        return "\n".join(_evaluate_export(name, path, dataset_with_ids, split_names))
    return "\n".join(_evaluate_lists(name, path, dataset_with_ids, split_names))


def _write_placeholder(name: str, data_directory: Path) -> None:
    """Write the stage's outputs with no results, because DVC runs it for every entry."""
    project_root = data_directory.parent
    if not get_record_path(name, project_root).exists():  # an earlier record must be kept
        write_records(name, {}, project_root)
    model_directory = get_model_directory(name, EXTERNAL_SEED, data_directory)
    write_json({keys.MODEL: name, keys.SEED: EXTERNAL_SEED}, model_directory / keys.METADATA_FILE)


def _evaluate_lists(
    name: str, path: Path, dataset_with_ids: DatasetWithIds, split_names: list[str]
) -> list[str]:
    """Write the results of each split that the file has lists for, and return summary lines."""
    dataset = dataset_with_ids.dataset
    rankings = read_rankings(path)
    records: dict[str, ListsRecord] = {}
    lines = []
    for split_name in split_names:
        if split_name not in rankings:
            continue
        ranking = rankings[split_name]
        model = ListModel(ranking, dataset_with_ids, split_name)
        records[split_name] = verify_lists(
            ranking, dataset_with_ids, split_name, model.scores_candidates
        )
        lines += _write_split_results(model, name, split_name, dataset)
    write_records(name, records, dataset.directory.parent)
    return lines


def _evaluate_export(
    name: str, path: Path, dataset_with_ids: DatasetWithIds, split_names: list[str]
) -> list[str]:
    """Write the results of each split that the export was not trained on, and return lines."""
    dataset = dataset_with_ids.dataset
    recommender = read_recommender(path)
    # Created first, so that leakage into test fails the stage before anything is evaluated.
    test_model = ExportModel(recommender, dataset_with_ids, "test", str(path))
    lines = []
    if "validation" in split_names:
        try:
            validation_model = ExportModel(recommender, dataset_with_ids, "validation", str(path))
        except DataLeakageError:
            lines.append(
                f"{path} was trained on validation events, so it is evaluated on test only."
            )
        else:
            lines += _write_split_results(validation_model, name, "validation", dataset)
    lines += _write_split_results(test_model, name, "test", dataset)
    write_records(name, {}, dataset.directory.parent)
    return lines


def _write_split_results(
    model: ExternalModel, name: str, split_name: str, dataset: Dataset
) -> list[str]:
    """Write the model's ranks, top items and metadata, and return its metrics and warnings."""
    result = evaluate_external_model(model, name, split_name, dataset, f"{name} on {split_name}")
    model_directory = get_model_directory(name, EXTERNAL_SEED, dataset.directory)
    write_table(result.ranks, model_directory / keys.RANKS_FILE_PATTERN.format(split_name))
    write_table(result.top_items, model_directory / keys.TOP_FILE_PATTERN.format(split_name))
    write_json(result.metadata, model_directory / keys.METADATA_FILE)
    warning_lines = [f"  {warning}" for warning in model.warnings]
    return [format_metrics_line(split_name, result.ranks), *warning_lines]
