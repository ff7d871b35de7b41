from ncf.models import list_builtin_models
from ncf.report.charts import assign_colors


def test_built_in_models_have_distinct_colors():
    colors = assign_colors(list(list_builtin_models()))
    assert len(set(colors.values())) == len(colors)
