import json
import os
import subprocess
from pathlib import Path

import pytest


class Build:
    """A built folder with GPU_SIMULATOR=ON."""

    def __init__(self, folder):
        self.folder = folder
        self.instances = json.loads((folder / "generated/manifest.json").read_text())["instances"]
        targets = (instance["target"] for instance in self.instances)
        self.targets = sorted({target for target in targets if target.startswith("gfx")})

    def instance(self, operation, target, kernel=None):
        """The first that fits. Skips the test if the build has none."""
        for instance in self.instances:
            is_wanted = (instance["operation"], instance["target"]) == (operation, target)
            if is_wanted and kernel in (None, instance["kernel"]):
                return instance
        pytest.skip(f"the build has no such {operation} instance for {target}")

    def run(self, program, *arguments, **environment):
        return subprocess.run(
            [self.folder / "bin" / program, *arguments],
            env=os.environ | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )


@pytest.fixture(scope="session")
def build():
    return Build(Path(os.environ["QK_BUILD_DIR"]))
