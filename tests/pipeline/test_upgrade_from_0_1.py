"""`ncf upgrade` in a project that release 0.1.0 created and ran."""

import json
import re
from pathlib import Path

import pytest
import torch
from safetensors.numpy import load_file

from ncf.project.upgrade import apply_upgrade, plan_upgrade
from ncf.tuning.study import Study
from tests.logs import create_clustered_events, write_movielens_zip
from tests.project import (
    QUICK_PARAMS,
    TEMPLATE_PATHS,
    Project,
    copy_from_checkout,
    parse_executed_stages,
)
from tests.releases import extract_release, read_model_examples

CUSTOM_STAGE = "  custom:  # my comment\n    cmd: echo hello\n    deps: [data/split, ncf/stage]\n"
RECOMMEND_ARGUMENTS = ["recommend", "--user", "5", "--model", "data/export/biased_mf"]
REMOVE_DIRECTORY = Path.rmdir


@pytest.fixture(scope="module")
def old_project(tmp_path_factory):
    directory = tmp_path_factory.mktemp("old")
    release = extract_release("0.1.0", directory / "release")
    write_movielens_zip(directory / "small.zip", create_clustered_events())
    for library in ("pooch", "tenacity"):  # stubs: 0.1.0 used them only for downloads
        (directory / f"{library}.py").write_text("def __getattr__(name): ...")
    project = Project(directory / "project")
    release.run("python", "-m", "ncf", "init", project.root, "--source", directory / "small.zip")

    model_source = read_model_examples(release, "python")[0].replace("std=0.01", "std=STD")
    model_source = f"from ncf.models.spread import STD\n{model_source}"
    (project.root / "ncf/models/biased_mf.py").write_text(model_source)
    (project.root / "ncf/models/spread.py").write_text("STD = 0.01\n")
    project.add_stages(read_model_examples(release, "yaml")[1])
    project.add_stages(CUSTOM_STAGE)
    supported_params = {
        key: value
        for key, value in QUICK_PARAMS.items()
        if not re.search("decay|blend|fallback", key)
    }
    project.set_params(supported_params)
    project.set_params(
        {"run.biased_mf": [0], "biased_mf.epochs": 2, "export.models": ["biased_mf"]}
    )
    (project.root / "params.yaml").write_bytes(b"# my note\n" + project.read("params.yaml"))
    project.repro(PYTHONPATH=str(directory))
    project.run("python", "-m", "ncf", "tune", "als", "--trials", "1")
    project.commit()
    return project


def read_unignored_files(project):
    output = project.run("git", "ls-files", "--cached", "--others", "--exclude-standard")
    names = [name for name in output.splitlines() if (project.root / name).exists()]
    return {name: project.read(name) for name in names}


def fail_to_remove_report_directory(path):
    if "report" in path.parts:
        raise RuntimeError("injected failure")
    REMOVE_DIRECTORY(path)


def test_upgrade_preserves_params_models_exports_and_studies(old_project, tmp_path, monkeypatch):
    project = old_project.copy_to(tmp_path / "project")
    original_files = read_unignored_files(project)
    expected_recommendations = project.run("python", "-m", "ncf", *RECOMMEND_ARGUMENTS)
    weight_files = project.root.glob("data/models/*/0/*.safetensors")
    expected_weights = {path: load_file(path) for path in weight_files}

    monkeypatch.chdir(project.root)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "rmdir", fail_to_remove_report_directory)
        with pytest.raises(RuntimeError, match="injected failure"):
            apply_upgrade(plan_upgrade(set_aside=False))
    assert read_unignored_files(project) == original_files

    output = project.run("ncf", "upgrade")
    for fragment in ("removed ncf/", "added models/spread.py", "+   where: null"):
        assert fragment in output
    assert not (project.root / "ncf").exists()
    remaining_lines = iter(project.read("params.yaml").splitlines())
    for line in original_files["params.yaml"].splitlines():
        assert line in remaining_lines  # consumes the iterator, so the order is checked too
    assert b"decay_net: []" in project.read("params.yaml")
    assert b"custom:  # my comment" in project.read("dvc.yaml")
    assert project.run("ncf", *RECOMMEND_ARGUMENTS) == expected_recommendations
    assert "up to date" in project.run("ncf", "upgrade")
    assert len(Study(next(project.root.glob("data/studies/*"))).trials) == 1

    (project.root / "ncf/__pycache__").mkdir(parents=True)  # left by checking out an old commit
    project.repro()
    project.run("ncf", "metrics")
    assert project.read_json("metrics/test.json") == json.loads(original_files["metrics/test.json"])
    weights = {path: load_file(path) for path in expected_weights}
    torch.testing.assert_close(weights, expected_weights)
    assert project.run("ncf", *RECOMMEND_ARGUMENTS) == expected_recommendations

    # A later release, in which only the report differs.
    site_directory = tmp_path / "site"
    copy_from_checkout(["ncf"], site_directory)
    copy_from_checkout(TEMPLATE_PATHS, site_directory / "ncf/template")
    Project(site_directory).append_to_file("ncf/report/page.py", b"\n")
    environment = {"PYTHONPATH": str(site_directory)}
    assert "changed requirements.txt" in project.run("ncf", "upgrade", **environment)
    expected_stages = {"report", "custom", "export@biased_mf"}  # an export holds a wheel of ncf
    assert parse_executed_stages(project.repro(**environment)) == expected_stages


def test_edited_library_copy_is_reported_and_set_aside(old_project, tmp_path):
    project = old_project.copy_to(tmp_path / "project")
    for name in ("ncf/training/network.py", "stages/split.py", "docs/team.md"):
        project.append_to_file(name, b"# edited\n")
    original_files = read_unignored_files(project)
    output = project.run("ncf", "upgrade", fails=True)
    assert "edits to ncf/training/network.py, stages/split.py" in output
    assert read_unignored_files(project) == original_files

    project.run("ncf", "upgrade", "--set-aside")
    upgraded_files = read_unignored_files(project)
    library_files = [name for name in original_files if name.startswith("ncf/")]
    for name in [*library_files, "stages/split.py"]:
        assert upgraded_files[f"ncf-edited/{name}"] == original_files[name]
    assert upgraded_files["docs/team.md"] == original_files["docs/team.md"]
    assert json.loads(upgraded_files[".ncf.json"])["stages/split.py"]
    project.repro("split")
