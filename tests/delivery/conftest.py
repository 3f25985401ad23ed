import pytest

from support.delivery import github_for
from support.scripted_migration import project


@pytest.fixture
def hub(lab, tmp_path):
    """GitHub, with a project of three folders."""
    project(lab.workspace, "a/one", "a/two", "b/three", "c/four")
    hub = github_for(lab, tmp_path / "hub")
    yield hub
    hub.close()
