import pytest
from hypothesis import settings

from tests.logs import create_clustered_events, write_movielens_zip
from tests.project import QUICK_PARAMS, Project

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def finished_project(tmp_path_factory):
    """A small project after one committed run. Tests that modify it use the copy in `project`."""
    project = Project.from_source(tmp_path_factory.mktemp("finished") / "project")
    write_movielens_zip(project.root / "small.zip", create_clustered_events())
    project.run("git", "add", "small.zip")  # synthetic data, which clones need
    project.set_params({"source.path": "small.zip", **QUICK_PARAMS})
    project.repro()
    project.commit()
    return project


@pytest.fixture
def project(finished_project, tmp_path):
    return finished_project.copy_to(tmp_path / "project")


@pytest.fixture
def browser():
    from tests.browser import start_browser  # selenium imports slowly

    with start_browser() as driver:
        yield driver


@pytest.fixture(autouse=True)
def isolate_state_directory(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.getbasetemp() / "state"))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark as slow every end-to-end test, and every other test that needs a finished project."""
    for item in items:
        if item.path.parent.name == "pipeline" or "finished_project" in item.fixturenames:
            item.add_marker(pytest.mark.slow)
