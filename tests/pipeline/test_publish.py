"""The weekly job: `dvc repro`, then `ncf publish`."""

import pytest

from ncf.artifacts.export import read_export
from ncf.core.errors import UserError
from ncf.pipeline.publishing import publish_model


def test_publish_checks_staleness_quality_and_destination(project, tmp_path, monkeypatch):
    models = ["popularity", "item_knn"]  # on clustered events, the second is far better
    items_path = project.root / "items.csv"
    items_path.write_text("item,title,stock\n1,One,5\n2,Two,7\n")
    project.set_params(
        {
            "source.items": "items.csv",
            "run.gmf": [],
            "run.baselines": models,
            "export.models": models,
        }
    )
    project.repro("export")
    served = tmp_path / "served"
    monkeypatch.chdir(project.root / "stages")

    def publish(model_name, directory=served, allow_worse=False):
        return "\n".join(publish_model(model_name, directory, project.root, allow_worse))

    with pytest.raises(UserError, match=r"best baseline \(item_knn\): worse"):
        publish("popularity")
    output = project.run("ncf", "publish", "item_knn", served)
    assert "best baseline (popularity): better" in output
    assert "Cannot judge against the published model: there is none yet" in output
    assert (served / "requirements.txt").read_text().count("scipy==") == 1
    assert "already serves" in publish("item_knn")
    with pytest.raises(UserError, match="the published model: worse"):
        publish("popularity")
    assert "requirements.txt has changed" in publish("popularity", allow_worse=True)
    assert read_export(served).metadata["model"] == "popularity"
    assert "version 1 (item_knn)" in project.run("ncf", "publish", "--rollback", served)

    with pytest.raises(UserError, match=r"export\.models does not list 'gmf'"):
        publish("gmf")
    with pytest.raises(UserError, match="inside data/split"):
        publish("item_knn", project.root / "data/split/served")
    with pytest.raises(UserError, match="overlaps an output of DVC"):
        publish("item_knn", project.root / "data/export")

    # No model reads the stock, and the wheel holds code that the stage does not import.
    for path in (project.root / "ncf/cli/serve.py", items_path):
        content = path.read_bytes()
        path.write_bytes(content.replace(b"Two,7", b"Two,0") + b"\n")
        with pytest.raises(UserError, match=r"export@popularity (is|are) out of date"):
            publish("popularity", allow_worse=True)
        path.write_bytes(content)
    assert read_export(served).metadata["model"] == "item_knn"
