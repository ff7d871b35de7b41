"""Write the results as one self-contained HTML page."""

from ncf.core.settings import DATA_DIRECTORY, Params, load_settings
from ncf.pipeline.guard import run_stage
from ncf.pipeline.run_settings import RunSettings
from ncf.report.page import write_report
from ncf.results.aggregation import EvaluateSettings
from ncf.results.segmenter import Segmenter


def main(params: Params) -> str:
    run = load_settings(params, "run", RunSettings)
    settings = load_settings(params, "evaluate", EvaluateSettings)
    return write_report(
        run.get_model_directories(),
        run.baselines,
        run.outside,
        settings,
        Segmenter(DATA_DIRECTORY, params),
        params["source"]["path"],
        DATA_DIRECTORY,
    )


if __name__ == "__main__":
    run_stage(main)
