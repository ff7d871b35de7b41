"""Compute the metrics of each selected model from its ranks, overall and by segment."""

from ncf.core.settings import DATA_DIRECTORY, Params, load_settings
from ncf.pipeline.guard import run_stage
from ncf.pipeline.run_settings import get_selected_model_directories, remove_unselected_models
from ncf.results.aggregation import EvaluateSettings, write_metrics
from ncf.results.segment_metrics import write_segment_metrics
from ncf.results.segmenter import Segmenter


def main(params: Params) -> str:
    settings = load_settings(params, "evaluate", EvaluateSettings)
    model_directories = get_selected_model_directories(params)
    segmenter = Segmenter(DATA_DIRECTORY, params)
    write_segment_metrics(model_directories, settings, segmenter, DATA_DIRECTORY.parent)
    return write_metrics(model_directories, settings, DATA_DIRECTORY.parent)


if __name__ == "__main__":
    run_stage(main, prepare=remove_unselected_models)
