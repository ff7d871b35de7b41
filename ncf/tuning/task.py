"""Everything that the trials of one search depend on: settings, data, code and libraries."""

import hashlib
import io
import json
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from ncf.artifacts.model_directory import read_model_spec
from ncf.core.errors import UserError
from ncf.core.import_graph import resolve_source_path
from ncf.core.settings import Params, load_settings
from ncf.data.dataset import Dataset
from ncf.data.event_types import TYPE_COLUMNS
from ncf.data.schema import EVENT_COLUMNS
from ncf.models._members import list_required_modules
from ncf.pipeline.fingerprints import Fingerprint, compute_fingerprint
from ncf.pipeline.run_settings import RunSettings
from ncf.protocol.model_spec import ModelSpec
from ncf.protocol.runner import Validator

WORKER_MODULES = ["ncf.core.process", "ncf.tuning.trial"]  # those that WORKER_SCRIPT imports
DIGEST_LENGTH = 12


@dataclass(frozen=True)
class TuningTask:
    model_specs: list[ModelSpec]  # one for each seed, with the settings of params.yaml
    validator: Validator
    metric_name: str
    fingerprint: Fingerprint

    def compute_digest(self, searched_settings: set[str], *extra_inputs: object) -> str:
        """Return a digest that is equal for two tasks only if their trials are comparable."""
        interactions = self.validator.interactions.all_events
        fixed_settings = [
            (spec.name, spec.seed, spec.settings.model_dump(exclude=searched_settings))
            for spec in self.model_specs
        ]
        metadata = [
            fixed_settings,
            [self.metric_name, *self.fingerprint, interactions.shape, extra_inputs],
            [interactions.is_ordered, interactions.has_baskets],
        ]
        digest = hashlib.sha256(json.dumps(metadata, sort_keys=True, default=repr).encode())
        for array in self._list_arrays():
            digest.update(np.ascontiguousarray(array).reshape(-1).data)
        return digest.hexdigest()[:DIGEST_LENGTH]

    def build_code_archive(self) -> bytes:
        """Return a zip of the fingerprint's files.

        Workers run this copy, so they need no shared disk, and edits cannot affect a search.
        """
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for file in self.fingerprint.file_digests:
                archive.writestr(file, resolve_source_path(file, Path()).read_bytes())
        return buffer.getvalue()

    def _list_arrays(self) -> list[ArrayLike]:
        """Return the users' histories, the validation candidates and the parents' weights."""
        interactions = self.validator.interactions.all_events
        arrays: list[ArrayLike | None] = [interactions.user, interactions.item]
        arrays += [
            interactions.columns.get(name) for name in (*reversed(EVENT_COLUMNS), *TYPE_COLUMNS)
        ]
        arrays += self.validator.candidates
        for spec in self.model_specs:
            for weights in spec.get_parent_weights("validation").values():
                arrays += weights.values()
        return [array for array in arrays if array is not None]


def get_run_overrides(model_name: str, params: Params) -> dict[str, object]:
    """Return the changes to `run` that select `model_name`, which are none if it is selected."""
    run = load_settings(params, "run", RunSettings)
    if model_name in run.baselines or run.seeds.get(model_name):
        return {}
    if model_name in run.seeds:
        return {model_name: [0]}
    return {"baselines": [*run.baselines, model_name]}


def read_task(model_name: str, params: Params, metric_name: str | None) -> TuningTask:
    """Return the task of tuning `model_name`. `metric_name` defaults to the model's `stop_on`."""
    params = {**params, "run": params["run"] | get_run_overrides(model_name, params)}
    seeds = load_settings(params, "run", RunSettings).seeds.get(model_name) or [0]
    model_specs = [read_model_spec(model_name, seed, params, ["validation"]) for seed in seeds]
    validator = Validator.from_dataset(Dataset())
    if not validator.user_count:
        raise UserError("A search requires a validation split. Set split.validation to true.")
    settings = model_specs[0].settings
    default_metric_name = getattr(settings, "stop_on", settings.tuning_metric)
    return TuningTask(
        model_specs=model_specs,
        validator=validator,
        metric_name=metric_name or str(default_metric_name),
        fingerprint=compute_fingerprint(
            [*WORKER_MODULES, *list_required_modules(model_name, params)]
        ),
    )
