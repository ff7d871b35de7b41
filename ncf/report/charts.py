"""The report's line charts, rendered as reproducible SVG."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ncf.artifacts.keys import CURVE
from ncf.protocol.metrics import get_ranking_depth
from ncf.results import keys
from ncf.results.aggregation import compute_metric_mean
from ncf.results.metric_types import MetricName, RunsByModel
from ncf.results.segment_metrics import SegmentDetails

CUTOFFS = [1, 2, 3, 5, 10, 15, 20, 30, 50]
MARKER_POINT_LIMIT = 25  # a line with this many points is drawn without markers
COLORS = [
    *["#0072b2", "#d55e00", "#009e73", "#7f7f7f", "#cc79a7", "#e69f00", "#56b4e9", "#000000"],
    *["#882255", "#999933", "#332288", "#8c564b", "#44aa99", "#aa4499", "#117733", "#ddcc77"],
]
RC_PARAMS = {
    "svg.hashsalt": "ncf",
    "svg.fonttype": "none",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#e6e6e6",
    "font.size": 9,
    "legend.frameon": False,
}


class Line(NamedTuple):
    model: str
    x: Sequence[float]
    y: Sequence[float]


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    lines: list[Line]
    ticks: list[str] = field(default_factory=list)  # the labels of x = 0, 1, ..., for groups

    def render_svg(self, colors: Mapping[str, str]) -> str:
        """Return an <svg> element. `colors` has each model's color."""
        buffer = io.StringIO()
        with matplotlib.rc_context():
            matplotlib.rcdefaults()  # a user's own matplotlibrc would change the bytes
            matplotlib.rcParams.update(RC_PARAMS)  # type: ignore[arg-type]
            figure = Figure((4.6, 3.2))
            axes = figure.add_axes((0.12, 0.2, 0.85, 0.77))
            for line in self.lines:
                line_format = "o-" if len(line.x) < MARKER_POINT_LIMIT else "-"
                axes.plot(line.x, line.y, line_format, color=colors[line.model], markersize=3)
            axes.set_xlabel(self.x_label)
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
            if self.ticks:
                axes.set_xticks(range(len(self.ticks)), self.ticks)
            no_metadata = dict.fromkeys(["Date", "Creator", "Format", "Type"])
            figure.savefig(buffer, format="svg", metadata=no_metadata)
        document = buffer.getvalue()
        return document[document.index("<svg") :]


def assign_colors(models: Sequence[str]) -> dict[str, str]:
    """Return each model's color, which is the same in every chart and table."""
    return {model: COLORS[index % len(COLORS)] for index, model in enumerate(models)}


def build_learning_curve_charts(runs_by_model: RunsByModel) -> list[Chart]:
    """Return a validation chart and a loss chart for each validation metric that models use."""
    charts: dict[tuple[str, str], Chart] = {}
    for model, runs in runs_by_model.items():
        for run in runs:
            curve = run.metadata[CURVE]
            if not curve:
                continue
            epochs = [record[keys.EPOCH] for record in curve]
            titles = {
                keys.VALIDATION: f"Validation {run.validation_metric}",
                keys.LOSS: "Training loss",
            }
            for key, title in titles.items():
                if curve[0][key] is not None:
                    chart = charts.setdefault(
                        (run.validation_metric, key), Chart(title, "Epoch", [])
                    )
                    chart.lines.append(Line(model, epochs, [record[key] for record in curve]))
    return list(charts.values())


def build_cutoff_chart(runs_by_model: RunsByModel, ranking: str) -> Chart:
    """Return a chart of the hit rate at each of CUTOFFS that a model supports."""
    lines = []
    for model, runs in runs_by_model.items():
        seed_ranks = [run.ranks for run in runs]
        cutoffs = [k for k in CUTOFFS if k <= get_ranking_depth(seed_ranks[0], ranking)]
        hit_rates = [compute_metric_mean(seed_ranks, ranking, f"hr@{k}") for k in cutoffs]
        lines.append(Line(model, cutoffs, hit_rates))
    return Chart(f"HR against K, {ranking}", "K", lines)


def build_segment_chart(details: SegmentDetails, name: MetricName, x_label: str) -> Chart:
    """Return a chart of each model's metric in each segment. The labels must be ncf's own."""
    labels = [
        label for label, segment in details.items() if name.ranking in segment[keys.USER_COUNTS]
    ]
    points_by_model: dict[str, dict[float, float]] = {}
    for index, label in enumerate(labels):
        for model, summaries in details[label][keys.MODELS].items():
            if summary := summaries.get(name.ranking, {}).get(name.metric):
                points_by_model.setdefault(model, {})[index] = summary[keys.MEAN]
    lines = [
        Line(model, list(points), list(points.values()))
        for model, points in points_by_model.items()
    ]
    ticks = [label.replace(" to ", " to\n") for label in labels]
    return Chart(f"{name.metric.upper()}, {name.ranking}", x_label, lines, ticks)
