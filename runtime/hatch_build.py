"""Take the package from ../src. A symbolic link would do, but Git does not make one on Windows."""

from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class SharedSource(BuildHookInterface):
    """Adds the checkout's source to a wheel or an sdist."""

    def initialize(self, version, build_data):
        is_sdist = Path(self.root, "PKG-INFO").exists()  # which has a copy of its own
        if not is_sdist and version != "editable":
            place = "src/sigserve" if self.target_name == "sdist" else "sigserve"
            build_data["force_include"][str(Path(self.root).parent / "src" / "sigserve")] = place
