"""The validation of params.yaml in the first stage."""

import pytest

from ncf.core.errors import UserError
from ncf.core.settings import load_settings, read_yaml
from ncf.models import import_model_module, list_models
from ncf.pipeline.check_params import PIPELINE_BLOCKS, check_params
from tests.project import ROOT, parse_executed_stages


@pytest.fixture
def params(monkeypatch):
    monkeypatch.chdir(ROOT)
    return read_yaml(ROOT / "params.yaml")


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("gmf.factor", 8, "gmf.factor is not a setting. Did you mean `factors`"),
        ("gmf.factors", 0, "gmf.factors is 0"),
        ("gmf.factors", True, "gmf.factors is True"),
        ("gmf.learning_rate", float("nan"), "gmf.learning_rate"),
        ("gmf.stop_on", "ndcg", "gmf.stop_on"),
        ("split.method", "newest", "split.method is 'newest'"),
        ("evaluate.k", [10, -1], "evaluate.k.1 is -1"),
        ("run.gmf", [0, 0], "run.gmf.*only once"),
        ("run.gfm", [0], "no model `gfm`.*Did you mean `gmf`"),
        ("run.baselines", ["popular"], "no model `popular`.*Did you mean `popularity`"),
        ("splitt.seed", 1, "`splitt`.*Did you mean `split`"),
        ("source.path", "~/log.csv", "source.path.*does not expand"),
    ],
)
def test_invalid_param_is_named_in_error(params, key, value, message):
    block_name, name = key.split(".")
    params.setdefault(block_name, {})[name] = value
    with pytest.raises(UserError, match=message):
        check_params(params)


def test_number_that_dvc_wrote_as_string_is_accepted(params):
    params["gmf"]["learning_rate"] = "1e-05"
    settings = load_settings(params, "gmf", import_model_module("gmf").Settings)
    assert settings.learning_rate == 0.00001


def test_params_yaml_lists_every_setting_with_its_default(params):
    model_classes = {name: import_model_module(name).Settings for name in list_models()}
    for name, settings_class in (PIPELINE_BLOCKS | model_classes).items():
        if name != "run":
            block = params.get(settings_class.extends, {}) | params[name]
            assert block == settings_class().model_dump(exclude={"fitted"}), name


def test_invalid_param_fails_first_stage_without_importing_torch(project):
    project.set_params({"gmf.epoch": 3, "negatives.seed": 1})
    output = project.repro(fails=True, PYTHONPROFILEIMPORTTIME="1")
    assert "gmf.epoch is not a setting" in output
    assert not parse_executed_stages(output)
    assert " ncf.pipeline.check_params\n" in output
    assert " torch\n" not in output
