"""The search for scripts is made once for a tree, and anew at any other time."""

from sigserve.formats.scripts import nearby
from sigserve.recipes.from_script.target import Target


def test_the_models_of_a_folder_share_a_search_only_where_that_is_asked_for(tmp_path):
    def scripts_for(name):
        target = Target((tmp_path / name,), tmp_path)
        return [path.name for path in nearby.scripts_near(tmp_path / name, target.may_have_scripts)]

    (tmp_path / ".git").mkdir()
    (tmp_path / "first.py").touch()
    searches = {}
    with nearby.reusing(searches):
        assert scripts_for("cats.h5") == ["first.py"]
    (tmp_path / "second.py").touch()
    with nearby.reusing(searches):
        assert scripts_for("dogs.h5") == ["first.py"]
    assert scripts_for("dogs.h5") == ["first.py", "second.py"]
