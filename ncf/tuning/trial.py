"""Fit a model with one trial's settings, and evaluate it on validation, in a worker process."""

import os
import pickle
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

from ncf.core.errors import MemoryInUseError, UserError
from ncf.core.settings import parse_settings
from ncf.pipeline.fingerprints import get_installed_version
from ncf.protocol.model import EpochResult, Fit
from ncf.protocol.model_spec import ModelSpec
from ncf.tuning.processes import TASK_FILE, TrialResult
from ncf.tuning.task import TuningTask

STDOUT_DESCRIPTOR = 1
STDERR_DESCRIPTOR = 2


class _TrialPruned(Exception):
    pass


@dataclass
class _Pruner:
    thresholds: Sequence[float]  # for each epoch
    epoch_count: int
    curve: list[float]  # receives the best validation metric up to each epoch

    def record_epoch(self, result: EpochResult) -> None:
        """Append to `curve`, and raise _TrialPruned if it is below the epoch's threshold."""
        best_value = result.validation or 0
        if self.curve:
            best_value = max(best_value, self.curve[-1])
        self.curve.append(best_value)
        # Early epochs are uninformative, because the learning rate is still high.
        first_epoch = self.epoch_count / 3
        is_prunable = first_epoch <= result.epoch < min(self.epoch_count, len(self.thresholds))
        if is_prunable and best_value < self.thresholds[result.epoch - 1]:
            raise _TrialPruned


def run_trial(
    task: TuningTask, values: Mapping[str, object], pruning_thresholds: Sequence[float]
) -> TrialResult:
    """Return the result of the settings `values`. Any exception from the model is a result too."""
    curve: list[float] = []
    start_time = time.monotonic()
    result: TrialResult
    try:
        metric_value = _evaluate_seeds(task, values, pruning_thresholds, curve)
        result = {"state": "complete", "metric_value": metric_value}
    except _TrialPruned:
        result = {"state": "pruned"}
    except MemoryInUseError as error:
        result = {"state": "memory_in_use", "error": str(error)}
    except MemoryError:
        result = {"state": "crashed", "error": "It ran out of memory."}
    except Exception as error:
        message = str(error) if isinstance(error, UserError) else repr(error)
        result = {"state": "failed", "error": message}
    result["curve"] = curve
    result["seconds"] = round(time.monotonic() - start_time, 1)
    return result


def _evaluate_seeds(
    task: TuningTask,
    values: Mapping[str, object],
    pruning_thresholds: Sequence[float],
    curve: list[float],
) -> float:
    """Return the seeds' mean validation metric. The first fills `curve`, and may be pruned."""
    metric_values = []
    for seed_index, base_spec in enumerate(task.model_specs):
        spec = _override_settings(base_spec, values)
        pruner = None
        if seed_index == 0:
            settings = spec.settings.resolve_defaults(task.validator.training_interactions)
            pruner = _Pruner(pruning_thresholds, getattr(settings, "epochs", 0), curve)
        metric_values.append(_fit_and_validate(task, spec, pruner))
    return fmean(metric_values)


def _override_settings(spec: ModelSpec, values: Mapping[str, object]) -> ModelSpec:
    block = {**spec.settings.model_dump(), **values}
    return replace(spec, settings=parse_settings(block, spec.name, type(spec.settings)))


def _fit_and_validate(task: TuningTask, spec: ModelSpec, pruner: _Pruner | None) -> float:
    interactions = task.validator.training_interactions
    fit = Fit(
        interactions,
        validate=task.validator.subsample_users(),
        parents=spec.get_parent_weights("validation"),
        on_epoch=pruner.record_epoch if pruner else None,
    )
    model = spec.create_model(interactions.shape)
    model.fit(fit)
    return task.validator(model, task.metric_name)


def serve_trials() -> None:
    """Report any missing libraries, then answer pickled requests on stdin until it closes."""
    response_pipe = os.fdopen(os.dup(STDOUT_DESCRIPTOR), "wb", buffering=0)
    os.dup2(STDERR_DESCRIPTOR, STDOUT_DESCRIPTOR)  # a model's output must not corrupt a response
    task: TuningTask = pickle.loads(Path(TASK_FILE).read_bytes())
    missing_requirements = [
        f"{name}=={version}"
        for name, version in task.fingerprint.library_versions.items()
        if get_installed_version(name) != version
    ]
    pickle.dump(missing_requirements, response_pipe)
    while sys.stdin.buffer.peek():  # type: ignore[union-attr]
        values, pruning_thresholds = pickle.load(sys.stdin.buffer)
        result = run_trial(task, values, pruning_thresholds)
        try:
            pickle.dump(result, response_pipe)
        except BrokenPipeError:  # the search was killed
            return
