from pathlib import Path

import pytest
from support.saved_side_files import extract


@pytest.fixture(scope="session")
def projects(tmp_path_factory):
    """The projects of tests/generators/tutorial_projects.py."""
    folder = tmp_path_factory.mktemp("projects")
    extract(Path(__file__).with_name("projects.tar.xz"), folder)
    return folder
