"""When the model is loaded again, and what a failed load reports."""

import shutil
from functools import partial

import pytest

from ncf.cli.serve import get_source_stamp, load_model
from ncf.serving.http import reloader as reloader_module
from ncf.serving.http.metrics import SharedMetrics
from ncf.serving.http.reloader import ModelSource, Reloader
from tests.serving.http.servers import publish_shop


@pytest.fixture
def export(tmp_path, monkeypatch):
    monkeypatch.setattr(reloader_module, "MIN_RETRY_SECONDS", 0)
    publish_shop(tmp_path / "live", "Old")
    return tmp_path / "live"


def start_reloader(export, *catalog_paths, after_load=lambda: None):
    def load_and_notify():
        model = load_model(export, catalog_paths)
        after_load()
        return model

    source = ModelSource(load_and_notify, partial(get_source_stamp, export, catalog_paths))
    reloader = Reloader(source, SharedMetrics(1))
    reloader.load_first()
    return reloader


def poll_titles(reloader):
    """Return the title of item 5 in each model that five polls load."""
    services = filter(None, (reloader.poll() for _ in range(5)))
    return [service.recommend(items=["5"]).items[0]["title"] for service in services]


def test_only_a_change_causes_a_reload(export):
    reloader = start_reloader(export)
    assert poll_titles(reloader) == []
    publish_shop(export, "New")
    assert poll_titles(reloader) == ["New 5"]


def test_half_written_export_is_reported_once_and_loaded_when_complete(export, caplog):
    reloader = start_reloader(export)
    publish_shop(export, "New")
    weights_path = export / "model.safetensors"
    content = weights_path.read_bytes()
    weights_path.write_bytes(content[:100])
    assert poll_titles(reloader) == []
    (message,) = caplog.messages
    assert "previous model is still served" in message
    assert "model.safetensors" in message
    weights_path.write_bytes(content)  # this leaves the stamp as it is
    assert poll_titles(reloader) == ["New 5"]


def test_missing_export_is_reported_once(export, caplog):
    reloader = start_reloader(export)
    shutil.rmtree(export.resolve())
    assert poll_titles(reloader) == []
    (message,) = caplog.messages
    assert f"{export} is not a directory" in message


def test_catalog_that_changes_during_a_load_is_read_again(export, tmp_path):
    catalog_path = tmp_path / "catalog.csv"
    catalog_path.write_text("item,title\n5,Kettle\n")
    later_contents = []

    def continue_writing():
        if later_contents:
            catalog_path.write_text(later_contents.pop())

    reloader = start_reloader(export, catalog_path, after_load=continue_writing)
    catalog_path.write_text("item,title\n5,Tea")
    later_contents.append("item,title\n5,Teapot\n")
    assert poll_titles(reloader) == ["Teapot"]
