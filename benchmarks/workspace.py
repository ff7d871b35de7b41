"""Create a temporary clone of the project, and virtual environments for peer libraries."""

import re
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from compileall import compile_dir
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from platformdirs import user_cache_path

from ncf.core.settings import PARAMS_FILE, read_yaml
from ncf.project.yaml_editing import set_params

REPOSITORY_ROOT = Path(__file__).parents[1]
TEST_METRICS_FILE = "metrics/test.json"
GMF_8_PARAMS: dict[str, object] = {  # the configuration in which peer libraries are compared
    "split.validation": False,
    "run.gmf": [0],
    "gmf.factors": 8,
    "gmf.l2": 0,
    "gmf.negatives": 4,
    "gmf.fallback": 0,
    "gmf.batch_size": 1024,
    "gmf.epochs": 20,
}


@contextmanager
def create_workspace(
    params: Mapping[str, object], keep_default_models: bool = False
) -> Iterator[Path]:
    """Yield the root of a temporary clone whose params.yaml has the dotted keys of `params` set.

    Only the models that `params` enables are run, unless `keep_default_models` is set.
    """
    with TemporaryDirectory() as directory:
        root = Path(directory)
        subprocess.run(["git", "clone", "--quiet", REPOSITORY_ROOT, root], check=True)
        compile_dir(root / "ncf", quiet=1)  # as pip does when it installs
        overrides: dict[str, object] = {}
        if not keep_default_models:
            overrides = {f"run.{name}": [] for name in read_yaml(root / PARAMS_FILE)["run"]}
        set_params({**overrides, **params}, root / PARAMS_FILE)
        yield root


def enable_only_model(root: Path, model_name: str) -> None:
    """Set the workspace's `run` block to this model and any models that it is initialized from."""
    neural_names = read_yaml(root / PARAMS_FILE)["run"].keys() - {"baselines", "outside"}
    enabled_names = [model_name]
    if model_name == "neumf_pretrained":
        enabled_names += ["gmf", "mlp"]
    overrides: dict[str, object] = {
        f"run.{name}": [0] if name in enabled_names else [] for name in neural_names
    }
    overrides["run.baselines"] = [] if model_name in neural_names else [model_name]
    set_params(overrides, root / PARAMS_FILE)


def build_model_params(model_name: str, settings: Mapping[str, object]) -> dict[str, object]:
    """Return `settings` with dotted keys, such as `gmf.factors` for `factors`."""
    return {f"{model_name}.{key}": value for key, value in settings.items()}


def install_peer(requirement: str, *other_requirements: str) -> Path:
    """Return the Python of an environment with a peer library and this project's torch."""
    return install_requirements([requirement, *other_requirements, "torch==2.13.0"])


def install_requirements(requirements: Sequence[str], base_python: str = sys.executable) -> Path:
    """Return the Python of a cached virtual environment that has `requirements` installed.

    Peer libraries need their own environment, because their pins conflict with this project's.
    """
    environment_directory = user_cache_path("ncf") / re.sub(r"\W+", "-", requirements[0])
    marker_file = environment_directory / "installed"
    if not marker_file.exists():
        subprocess.run([base_python, "-m", "venv", environment_directory], check=True)
        pip = environment_directory / "bin/pip"
        subprocess.run([pip, "install", "--quiet", *requirements], check=True)
        marker_file.touch()
    return environment_directory / "bin/python"
