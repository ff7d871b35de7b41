"""The blend in the pipeline: what reruns it, and its export."""

import json

from ncf.api import load
from tests.project import parse_executed_stages


def test_blend_follows_its_members_and_retrains_none(project):
    baselines = ["popularity", "trending", "transitions"]
    project.set_params({"run.blend": [0], "run.baselines": baselines, "export.models": ["blend"]})
    project.repro()
    assert len(load(project.root / "data/export/blend").recommend("1")) == 10
    assert "The weights of blend" in (project.root / "data/report.html").read_text()

    assert list_training_stages(project, {"blend.l2": 5}) == {"blend@0"}
    assert list_training_stages(project, {"gmf.l2": 0.001}) == {"train-gmf@0"}
    assert list_training_stages(project, {"transitions.lags": 2}) == {
        "baseline@transitions",
        "blend@0",
    }
    assert list_training_stages(project, {"run.baselines": baselines[:2]}) == {"blend@0"}
    metadata = json.loads((project.root / "data/export/blend/model.json").read_text())
    assert "transitions" not in [member["model"] for member in metadata["members"]]
    assert json.loads(project.run("dvc", "status", "--json")) == {}


def list_training_stages(project, params):
    project.set_params(params)
    return {
        name
        for name in parse_executed_stages(project.repro())
        if name.startswith(("train", "baseline", "blend"))
    }
