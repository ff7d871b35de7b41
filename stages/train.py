"""Fit one model with one seed, and rank its held-out items: `stages.train MODEL SEED`."""

import sys

from ncf.artifacts.model_directory import fit_and_write_model, read_model_spec
from ncf.core.settings import DATA_DIRECTORY, Params
from ncf.pipeline.checkpoints import open_checkpoint_directory
from ncf.pipeline.guard import run_stage
from ncf.pipeline.run_settings import remove_unselected_models


def main(params: Params) -> str:
    _, model_name, seed = sys.argv
    with open_checkpoint_directory(f"{model_name}-{seed}", params) as checkpoint_directory:
        spec = read_model_spec(model_name, int(seed), params)
        return fit_and_write_model(spec, DATA_DIRECTORY, checkpoint_directory)


if __name__ == "__main__":
    run_stage(main, prepare=remove_unselected_models)
