"""The report's results by segment, with the best model's verdict against the baseline in each."""

from collections.abc import Mapping
from typing import NamedTuple

from ncf.report.charts import Chart, build_segment_chart
from ncf.results.comparison import Comparison, ResultPair, SegmentedPair, compare_segments
from ncf.results.leaderboard import Leaderboard
from ncf.results.metric_types import MetricName, RunsByModel
from ncf.results.segment_metrics import SegmentDetails
from ncf.results.segmentation import BUILT_IN_SEGMENTS
from ncf.results.segmenter import Segmenter


class SegmentSection(NamedTuple):
    name: str
    description: str
    details: SegmentDetails
    comparisons: dict[tuple[str, str], Comparison]  # by ranking and label
    charts: dict[str, Chart]  # by ranking; none for a column, whose values may have no order


def build_segment_sections(
    details_by_name: Mapping[str, SegmentDetails],
    segmenter: Segmenter,
    test_runs: RunsByModel,
    leaderboard: Leaderboard,
    metric: str,
) -> list[SegmentSection]:
    """Return a section for each segmentation. The verdicts of all sections hold together."""
    ranks_by_model = {model: [run.ranks for run in runs] for model, runs in test_runs.items()}
    first_ranks = ranks_by_model[leaderboard.models[0]][0]
    sections = {}
    segment_pairs = []
    for name, details in details_by_name.items():
        segmentation = segmenter.build_segmentation(name, "test", first_ranks)
        sections[name] = SegmentSection(name, segmentation.description, details, {}, {})
        for ranking, (best_model, baseline) in leaderboard.selections.items():
            metric_name = MetricName(ranking, metric)
            if name in BUILT_IN_SEGMENTS:
                x_label = segmentation.description.capitalize()
                sections[name].charts[ranking] = build_segment_chart(details, metric_name, x_label)
            if baseline and baseline != best_model:
                pair = ResultPair(ranks_by_model[baseline], ranks_by_model[best_model])
                segment_pairs.append(SegmentedPair(name, pair, [metric_name], segmentation.masks))
    for comparison in compare_segments(segment_pairs):
        section = sections[comparison.model]
        section.comparisons[comparison.metric_name.ranking, str(comparison.segment)] = comparison
    return list(sections.values())
