"""New items and changed attributes for an export, with no retraining."""

import subprocess
import sys
from functools import cache
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pandas as pd
import pytest

from ncf.api import UserError, load
from ncf.artifacts.stored_model import describe_model
from ncf.ingest.settings import SourceSettings
from ncf.models import load_model_spec
from ncf.pipeline.exporting import build_recommender
from ncf.protocol.model import Fit
from ncf.serving.storage import write_recommender
from tests.logs import SCRATCH_DIRECTORY, create_clustered_events, create_dataset
from tests.models.test_contract import build_small_spec

# Item i is in the cluster i % 4, as are the items of user i. Items 161 to 164 have no events.
ITEM_COUNT = 165
SOURCE = SourceSettings(item_columns={"features": ["cluster"], "vector": "embedding"})
NEW_ITEMS = pd.DataFrame(
    {
        "sku": ["new-0", "new-1", "new-2", "new-3"],
        "title": ["Zero", "One", "Two", "Three"],
        "cluster": ["c0", "c1", "c2", "c3"],
        "embedding": list(np.eye(4)),
    }
)
FEATURE_MODELS = ["decay_net", "content", "blend"]


@cache
def get_dataset():
    clusters = np.arange(ITEM_COUNT) % 4
    attributes = {
        "feature:cluster": [f"c{cluster}" for cluster in clusters],
        "vector:embedding": np.eye(4)[clusters].tolist(),
    }
    return create_dataset(create_clustered_events(), item_attributes=attributes)


@cache
def fit_model(name):
    interactions = get_dataset().read_interactions("train", "validation", "test")
    spec = build_small_spec(name) if name != "blend" else build_blend_spec()
    model = spec.create_model(interactions.shape)
    parents = {member: fit_model(member)[0].weights() for member in spec.parents}
    model.fit(Fit(interactions, parents=parents))
    return model, spec.apply_chosen_settings(model), interactions


def build_blend_spec():
    spec = load_model_spec("blend", {"blend": {}})
    return spec.with_members([fit_model(name)[1] for name in ("decay_net", "transitions", "als")])


@cache
def export_model(name):
    model, spec, interactions = fit_model(name)
    metadata = describe_model(spec) | {"epochs": None} | interactions.shape.to_metadata()
    recommender = build_recommender(
        model, metadata, get_dataset(), interactions, interactions.user, SOURCE
    )
    directory = Path(mkdtemp(dir=SCRATCH_DIRECTORY.name), name)
    write_recommender(recommender, {}, directory)
    return directory


@pytest.mark.parametrize("name", FEATURE_MODELS)
def test_new_items_go_to_users_of_their_cluster(name):
    model = load(export_model(name), catalog=NEW_ITEMS)
    lists = model.recommend([1, 2, 3, 4], k=1, items=NEW_ITEMS["sku"].tolist())
    assert lists["title"].tolist() == ["One", "Two", "Three", "Zero"]
    assert (lists["source"] == "model").all()


@pytest.mark.parametrize("name", FEATURE_MODELS)
def test_items_without_events_have_similar_items_and_count_as_new_events(name):
    model = load(export_model(name), catalog=NEW_ITEMS)
    visitor_list = model.recommend(events=pd.DataFrame({"item": ["new-2"]}), k=5)["item"]
    for items in (model.similar("new-2")["similar"], model.similar(162)["similar"], visitor_list):
        assert {int(item.removeprefix("new-")) % 4 for item in items} == {2}


def test_other_items_keep_their_scores_and_changed_item_moves():
    stored_model = load(export_model("decay_net"))
    changed_item = NEW_ITEMS[1:2].assign(sku="162")
    model = load(export_model("decay_net"), catalog=pd.concat([NEW_ITEMS, changed_item]))
    unchanged = list(range(161))
    expected = stored_model.recommend(items=unchanged)
    pd.testing.assert_frame_equal(model.recommend(items=unchanged), expected)
    assert model.similar(162, k=1)["similar"].tolist() in (["161"], ["new-1"])
    assert stored_model.similar(162, k=1)["similar"].tolist() != ["161"]


def test_missing_column_keeps_stored_values_and_is_reported_for_new_items():
    catalog = pd.DataFrame({"item": ["162", "blank"], "title": ["Renamed", "Blank"]})
    with pytest.warns(UserWarning, match="no column 'cluster' or 'embedding'.* 1 new item"):
        model = load(export_model("content"), catalog=catalog)
    assert model.recommend(2, items=[162])["title"].tolist() == ["Renamed"]
    assert int(model.similar(162, k=1)["similar"][0]) % 4 == 2
    with pytest.warns(UserWarning, match="no attributes that the model reads"):
        assert model.similar("blank").empty


def test_vectors_of_another_length_are_rejected():
    with pytest.raises(UserError, match="have 3 values, but the model was fitted with 4"):
        load(export_model("content"), catalog=NEW_ITEMS.assign(embedding=[[1.0, 2, 3]] * 4))


def test_model_without_attributes_takes_titles_and_reports_new_items():
    catalog = pd.DataFrame({"item": ["5", "new"], "title": ["Five", "New"]})
    with pytest.warns(UserWarning, match="als was not fitted with item attributes.* 1 new item"):
        model = load(export_model("als"), catalog=catalog)
    assert model.recommend(2, items=[5])["title"].tolist() == ["Five"]
    with pytest.raises(UserError, match="The catalog has none of the model's items"):
        load(export_model("als"), catalog=catalog[1:])


@pytest.mark.slow
def test_catalog_option_reads_csv(tmp_path):
    path = tmp_path / "new.csv"
    path.write_text('sku;cluster;title;embedding\nnew;c1;Newest;"[0, 1, 0, 0]"\n')
    command = ["similar", "161", "-k", "50", "--model", export_model("content"), "--catalog", path]
    output = subprocess.check_output([sys.executable, "-m", "ncf", *command], text=True)
    assert "Newest" in output
