"""Run `ncf tune`: resume a study, write its table and plot, and report its best trial."""

import csv
import json
import pickle
import shlex
import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager
from importlib.metadata import version
from pathlib import Path

from ncf.core.errors import UserError
from ncf.core.progress import create_progress_bar
from ncf.core.settings import Params, Settings, load_settings
from ncf.core.threads import get_thread_count
from ncf.models import load_model_spec
from ncf.pipeline.dvc import require_up_to_date
from ncf.pipeline.run_settings import get_selected_model_directories
from ncf.pipeline.tune_settings import TuneSettings
from ncf.tuning.plot import plot_trials
from ncf.tuning.search import Search, run_baseline_trial
from ncf.tuning.study import Study, Trial, find_best_trial, open_study
from ncf.tuning.task import TuningTask, get_run_overrides, read_task
from ncf.tuning.workers import TrialRunner, start_cluster_workers, start_local_workers

STUDIES_DIRECTORY = Path("data/studies")
TABLE_FILE = "trials.csv"
PLOT_FILE = "trials.png"
# The columns of TABLE_FILE before and after those of the metric and the searched settings.
LEADING_COLUMNS = ["trial", "state"]
TRAILING_COLUMNS = ["epochs", "seconds", "error"]


def tune_model(
    model_name: str,
    trial_count: int,
    params: Params,
    worker_count: int | None,
    scheduler_address: str | None,
) -> dict[str, object]:
    """Run the search, and return the params, by dotted key, that train the best trial."""
    spec = load_model_spec(model_name, params)
    settings = load_settings(params, "tune", TuneSettings)
    settings.check_against(params)
    space = settings.build_search_space(model_name, params)
    if not space:
        raise UserError(f"{model_name} has no search space. Define tune.spaces.{model_name}.")
    model_directories = get_selected_model_directories(params)
    parent_directories = [path for name in spec.parents for path in model_directories.get(name, [])]
    require_up_to_date("data/evaluation", *parent_directories)

    task = read_task(model_name, params, settings.figure)
    sampler_inputs = (settings.model_dump(exclude={"spaces"}), version("optuna"))
    digest = task.compute_digest(set(space), space, sampler_inputs)
    search = Search(space, type(spec.settings), settings)
    workers = _create_workers(task, worker_count, scheduler_address, settings.round)
    baseline_values = task.model_specs[0].settings.model_dump(include=set(space))
    with open_study(STUDIES_DIRECTORY / f"{model_name}-{digest}") as study, workers as run_trials:
        try:
            _resume_search(search, study, trial_count, run_trials)
            baseline_trial = run_baseline_trial(study, baseline_values, run_trials)
        except ChildProcessError as error:
            raise UserError(
                f"Trials cannot run: {error}. Install the same libraries on every worker."
            ) from None
        trials = study.get_trials_before(trial_count)
        _write_trial_table(trials, task.metric_name, study.directory / TABLE_FILE)
        best_trial = find_best_trial([baseline_trial, *trials])
        if not best_trial:
            raise UserError(f"No trial succeeded. The first failed with: {trials[0].error}")
        plot_trials(trials, space, task.metric_name, study.directory / PLOT_FILE)

    print(f"The table and the plot are in {study.directory}.")
    _print_best_trial(best_trial, baseline_trial, task)
    overrides = {f"{model_name}.{name}": value for name, value in best_trial.values.items()}
    for name, value in get_run_overrides(model_name, params).items():
        overrides[f"run.{name}"] = value
    return overrides


def format_experiment_command(overrides: Mapping[str, object], params: Params) -> str:
    """Return the `dvc exp run` command line that applies `overrides` to `params`."""
    arguments = ["dvc", "exp", "run"]
    for dotted_key, value in overrides.items():
        block_name, name = dotted_key.split(".")
        prefix = "" if name in (params.get(block_name) or {}) else "++"  # DVC's syntax to add a key
        arguments += ["-S", f"{prefix}{dotted_key}={_format_value(value)}"]
    return shlex.join(arguments)


def _create_workers(
    task: TuningTask, worker_count: int | None, scheduler_address: str | None, round_size: int
) -> AbstractContextManager[TrialRunner]:
    code_archive = task.build_code_archive()
    pickled_task = pickle.dumps(task)
    if scheduler_address:
        return start_cluster_workers(code_archive, pickled_task, scheduler_address)
    gpus = _list_worker_gpus(task.model_specs[0].settings)
    worker_count = min(worker_count or len(gpus) or get_thread_count(), round_size)
    return start_local_workers(code_archive, pickled_task, worker_count, gpus)


def _list_worker_gpus(settings: Settings) -> list[str]:
    """Return the GPUs to distribute over the workers: none if `device` is a CPU or one GPU."""
    if getattr(settings, "device", "cpu") != "cuda":
        return []
    from ncf.training.device import list_visible_gpus  # lazy, because a baseline needs no torch

    return list_visible_gpus()


def _resume_search(search: Search, study: Study, trial_count: int, run_trials: TrialRunner) -> None:
    stored_count = len(study.get_trials_before(trial_count))
    if stored_count:
        print(f"{stored_count} of {trial_count} trials are already done.")
    is_terminal = sys.stderr.isatty()  # in a log file, the trials' lines show the progress
    remaining_count = trial_count - stored_count
    with create_progress_bar("Searching", remaining_count, "trials", is_terminal) as progress_bar:
        for trial in search.run(study, trial_count, run_trials):
            progress_bar.clear()
            print(_format_trial(trial), flush=True)
            progress_bar.update()


def _print_best_trial(best_trial: Trial, baseline_trial: Trial, task: TuningTask) -> None:
    if best_trial is baseline_trial:
        verdict = "No trial beats params.yaml"
    else:
        print(f"With the settings in params.yaml: {_format_outcome(baseline_trial)}")
        verdict = f"Trial {best_trial.number} is best"
    print(
        f"{verdict}, with {task.metric_name} {_format_outcome(best_trial)} "
        f"on {task.validator.user_count:,} validation user(s):"
    )


def _format_value(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def _format_outcome(trial: Trial) -> str:
    return trial.state if trial.metric_value is None else f"{trial.metric_value:.6f}"


def _format_trial(trial: Trial) -> str:
    values = " ".join(f"{name}={_format_value(value)}" for name, value in trial.values.items())
    line = f"trial {trial.number:<3} {_format_outcome(trial):<8}  {values}  {trial.error or ''}"
    return line.strip()


def _write_trial_table(trials: list[Trial], metric_name: str, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow([*LEADING_COLUMNS, metric_name, *trials[0].values, *TRAILING_COLUMNS])
        for trial in trials:
            leading_cells = [trial.number, trial.state, trial.metric_value]
            trailing_cells = [len(trial.curve), trial.seconds, trial.error]
            setting_cells = map(_format_value, trial.values.values())
            writer.writerow([*leading_cells, *setting_cells, *trailing_cells])
