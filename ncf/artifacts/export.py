"""Read and write an export: a model with its ids and histories in a self-contained directory."""

import json
import shutil
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ncf.artifacts import keys
from ncf.artifacts.event_arrays import (
    deserialize_histories,
    deserialize_sequences,
    serialize_histories,
    serialize_sequences,
)
from ncf.artifacts.export_code import (
    import_format_1_model,
    import_format_2_model,
    require_trusted_code,
)
from ncf.artifacts.export_files import (
    CATALOG_FILE,
    EVENTS_FILE,
    GITIGNORE_CONTENT,
    GITIGNORE_FILE,
    ITEMS_FILE,
    MANIFEST_FILE,
    REQUIRED_FILES,
    SEEN_FILE,
    USERS_FILE,
    VECTORS_FILE,
    WEIGHTS_FILE,
    get_change_stamp,
    read_regular_file,
    read_verified_files,
    resolve_export_directory,
    validate_checksums,
)
from ncf.artifacts.stored_model import list_model_names, restore_model
from ncf.core.arrow import build_table, filter_rows, to_arrow
from ncf.core.errors import UserError
from ncf.core.files import (
    compute_file_hash,
    read_table,
    translate_read_errors,
    write_json,
    write_table,
)
from ncf.core.import_graph import compute_import_closure
from ncf.core.tensor_files import check_format_version, parse_weights, write_weights
from ncf.data.event_types import TARGETS_KEY
from ncf.data.histories import Histories
from ncf.data.sequences import Sequences
from ncf.models import list_models
from ncf.protocol.model import Model

# Format 1 lacks the events, the item vectors, the origin and the settings of binarize.
FORMAT_VERSION = 2
PROBE_USER_COUNT = 4
PROBE_ITEM_COUNT = 16
PROBE_TOLERANCE = 1e-4  # relative to the largest probe score
MAX_LOAD_ATTEMPTS = 5


class Export(NamedTuple):
    model: Model
    users: pa.Table  # as in users.parquet
    items: pa.Table  # as in items.parquet, in the model's order
    seen: Histories  # every item that a user has a target row for, whatever its rating
    events: Sequences  # the positive events of the model's users; of all types, if it reads types
    metadata: Mapping[str, Any]  # as in model.json
    catalog: pa.Table  # as in catalog.parquet, with the rows of `items`; it may have no columns


def write_export(
    export: Export, origin: Mapping[str, object], is_item_modeled: np.ndarray, directory: Path
) -> None:
    """Write `export` to `directory`, with the code of a user's own model.

    `origin` holds further keys of model.json. `is_item_modeled`, of shape (items,), selects the
    rows of item_vectors.parquet, because an item that the model does not know has a random vector.
    """
    weights_metadata = {key: value for key, value in export.metadata.items() if key != keys.SOURCE}
    write_weights(export.model.weights(), weights_metadata, directory / WEIGHTS_FILE)
    (directory / GITIGNORE_FILE).write_bytes(GITIGNORE_CONTENT)
    write_weights(serialize_histories(export.seen), {}, directory / SEEN_FILE)
    write_weights(serialize_sequences(export.events), {}, directory / EVENTS_FILE)
    write_table(export.users, directory / USERS_FILE)
    write_table(export.items, directory / ITEMS_FILE)
    file_names = [*REQUIRED_FILES, EVENTS_FILE]
    if export.catalog.num_columns:
        write_table(export.catalog, directory / CATALOG_FILE)
        file_names.append(CATALOG_FILE)
    item_vectors = export.model.item_vectors()
    if item_vectors is not None:
        vector_table = _build_vector_table(export.items, item_vectors)
        write_table(filter_rows(vector_table, is_item_modeled), directory / VECTORS_FILE)
        file_names.append(VECTORS_FILE)
    file_names += _copy_model_code(list_model_names(export.metadata), directory)
    manifest = {
        keys.FORMAT: FORMAT_VERSION,
        **export.metadata,
        **origin,
        keys.CHECKSUMS: {name: compute_file_hash(directory / name) for name in file_names},
        keys.PROBE_SCORES: _compute_probe_scores(export).tolist(),
    }
    write_json(manifest, directory / MANIFEST_FILE)


def read_export(directory: Path, *, trust_code: bool = False) -> Export:
    """Load an export. `trust_code` allows one outside the current project to run its code.

    `directory` may be a published one.
    If the export is replaced during the load, the load starts again on the new version.
    """
    for _ in range(MAX_LOAD_ATTEMPTS):
        change_stamp = get_change_stamp(directory)
        try:
            return _load_export(resolve_export_directory(directory), trust_code)
        except UserError:
            if get_change_stamp(directory) == change_stamp:
                raise
    raise UserError(
        f"{directory} changed during each of {MAX_LOAD_ATTEMPTS} attempts to load it. "
        "Load it again when it is no longer being written."
    )


def _build_vector_table(items: pa.Table, item_vectors: np.ndarray) -> pa.Table:
    """Return the table of item_vectors.parquet. `item_vectors` has shape (items, factors)."""
    flat_values = to_arrow(np.asarray(item_vectors, np.float32).ravel())
    vectors = pa.FixedSizeListArray.from_arrays(flat_values, item_vectors.shape[1])
    table = items.select([keys.ID_COLUMN, keys.TITLE_COLUMN])
    table = table.rename_columns([keys.VECTOR_ITEM_COLUMN, keys.TITLE_COLUMN])
    return table.append_column(keys.VECTOR_COLUMN, vectors)


def _copy_model_code(model_names: list[str], directory: Path) -> list[str]:
    """Copy the project's files that the models import, and return their relative paths."""
    closure = compute_import_closure([list_models()[name] for name in model_names])
    file_names = [name for name in closure.files if not name.startswith("ncf/")]
    for name in file_names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(name, directory / name)
    return file_names


def _read_manifest(directory: Path) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the content of model.json, and the checksum of each file that a load reads."""
    path = directory / MANIFEST_FILE
    with translate_read_errors(path, KeyError, TypeError):
        manifest = json.loads(read_regular_file(path))
        check_format_version(manifest[keys.FORMAT], directory, FORMAT_VERSION)
        listed_checksums = manifest[keys.CHECKSUMS]
        file_names = {*REQUIRED_FILES, *listed_checksums} - {VECTORS_FILE}
        checksums = {name: listed_checksums[name] for name in file_names}
        validate_checksums(checksums)
    return manifest, checksums


def _load_export(directory: Path, trust_code: bool) -> Export:
    manifest, checksums = _read_manifest(directory)
    require_trusted_code(directory, checksums, trust_code)
    contents = read_verified_files(directory, checksums)

    # Each `pop` frees a file's bytes once it is parsed, so only one file is held twice.
    weights, weights_metadata = parse_weights(contents.pop(WEIGHTS_FILE), directory / WEIGHTS_FILE)
    seen_arrays, _ = parse_weights(contents.pop(SEEN_FILE), directory / SEEN_FILE)
    seen = deserialize_histories(seen_arrays)
    if EVENTS_FILE in contents:
        event_arrays, _ = parse_weights(contents.pop(EVENTS_FILE), directory / EVENTS_FILE)
        events = deserialize_sequences(event_arrays)
    else:
        events = Sequences.build(*seen)
    users = read_table(directory / USERS_FILE, content=contents.pop(USERS_FILE))
    items = read_table(directory / ITEMS_FILE, content=contents.pop(ITEMS_FILE))
    catalog = build_table()
    if CATALOG_FILE in contents:
        catalog = read_table(directory / CATALOG_FILE, content=contents.pop(CATALOG_FILE))

    if keys.PROBE_SCORES in manifest:
        import_model = partial(
            import_format_2_model, code_files=contents, export_directory=directory
        )
    else:
        import_model = partial(
            import_format_1_model, export_directory=directory, trust_code=trust_code
        )
    model = restore_model(weights, weights_metadata, directory / WEIGHTS_FILE, import_model)
    export = Export(model, users, items, seen, events, manifest | weights_metadata, catalog)
    _verify_probe_scores(export, manifest, directory)
    return export


def _compute_probe_scores(export: Export) -> np.ndarray:
    """Return the top scores of a few users, which reveal a change to the model's computation."""
    users = np.arange(export.metadata[keys.USER_COUNT])  # stored scores depend on this choice
    if TARGETS_KEY in export.metadata:
        # A user with only non-targets has no events, unless the model reads types.
        users = users[np.diff(export.events.offsets)[users] > 0]
    probe_indices = np.linspace(0, len(users) - 1, PROBE_USER_COUNT, dtype=np.int32)
    users = users[probe_indices].astype(np.int32)
    scores = export.model.score(export.model.build_queries(users, export.events))
    return np.sort(scores)[:, -PROBE_ITEM_COUNT:].astype(float)


def _verify_probe_scores(export: Export, manifest: Mapping[str, Any], directory: Path) -> None:
    scores = _compute_probe_scores(export)
    expected_scores = manifest.get(keys.PROBE_SCORES, scores)  # format 1 stores none
    if np.abs(scores - expected_scores).max() > PROBE_TOLERANCE * np.abs(scores).max():
        raise UserError(
            f"The current code of {export.metadata[keys.MODEL]} does not reproduce the scores "
            f"stored in {directory}. Load it with the code that exported it, or export the model "
            "again with `dvc repro`."
        )
