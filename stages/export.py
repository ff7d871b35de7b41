"""Fit one model on all interactions, and write it to a directory: `stages.export MODEL`."""

import sys

from ncf.core.settings import Params, load_settings
from ncf.ingest.settings import SourceSettings
from ncf.pipeline.export_settings import ExportSettings
from ncf.pipeline.exporting import export_model
from ncf.pipeline.guard import run_stage
from ncf.pipeline.run_settings import remove_unselected_models


def main(params: Params) -> str:
    source = load_settings(params, "source", SourceSettings)
    settings = load_settings(params, "export", ExportSettings)
    return export_model(sys.argv[1], settings, source)


if __name__ == "__main__":
    run_stage(main, prepare=remove_unselected_models)
