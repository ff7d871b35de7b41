"""Run the data stages on a source without DVC, for benchmarks that time a fit in process."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from ncf.core.settings import Params, load_settings, read_yaml
from ncf.data.dataset import Dataset
from ncf.ingest.reader import read_source
from ncf.ingest.settings import SourceSettings
from ncf.preprocessing.binarize import BinarizeSettings, write_binarized
from ncf.preprocessing.evaluation_set import EvaluateSetSettings, write_evaluation_sets
from ncf.preprocessing.negatives import NegativesSettings, write_negatives
from ncf.preprocessing.reindex import write_reindexed
from ncf.preprocessing.split import write_split
from ncf.preprocessing.split_settings import SplitSettings

DEFAULT_PARAMS_FILE = Path(__file__).parents[1] / "params.yaml"


def build_params(source: Path, overrides: Mapping[str, object]) -> Params:
    """Return the default params with `overrides`, which have dotted keys such as `split.ties`."""
    params = read_yaml(DEFAULT_PARAMS_FILE)
    for dotted_key, value in {"source.path": str(source), **overrides}.items():
        *parent_keys, key = dotted_key.split(".")
        block = params
        for parent_key in parent_keys:
            block = block[parent_key]
        block[key] = value
    return params


@contextmanager
def prepare_dataset(source: Path, overrides: Mapping[str, object]) -> Iterator[Dataset]:
    """Yield the dataset in a temporary directory. `overrides` are those of `build_params`."""
    params = build_params(source, overrides)
    source_settings = load_settings(params, "source", SourceSettings)
    negatives_settings = load_settings(params, "negatives", NegativesSettings)
    evaluation_settings = load_settings(params, "evaluate_set", EvaluateSetSettings)
    with TemporaryDirectory() as directory:
        data_directory = Path(directory, "data")
        write_reindexed(read_source(source_settings), data_directory)
        write_binarized(load_settings(params, "binarize", BinarizeSettings), data_directory)
        write_split(load_settings(params, "split", SplitSettings), data_directory)
        write_negatives(negatives_settings, data_directory)
        write_evaluation_sets(evaluation_settings, negatives_settings.count, data_directory)
        yield Dataset(data_directory)
