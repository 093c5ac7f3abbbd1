import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from codegen.__main__ import main

TABLES = Path(__file__).parents[2] / "instances"


@dataclass
class Generator:
    """Runs the command line, for x86-64 and no GPU, on a private copy of the project's tables."""

    tables: Path
    output: Path
    capture: pytest.CaptureFixture

    def run(self, *arguments):
        fixed = [f"--tables={self.tables}", "--processor=x86_64", "--gpu-targets=none"]
        return main([*fixed, *arguments]), *self.capture.readouterr()

    def succeed(self, *arguments):
        status, printed, complaint = self.run(*arguments)
        assert status == 0, complaint
        return printed.splitlines()

    def list(self, *arguments):
        return self.succeed("--list", *arguments)

    def write(self, *arguments):
        """The manifest's entries."""
        self.succeed(f"--output={self.output}", *arguments)
        return json.loads((self.output / "manifest.json").read_text())["instances"]

    def refusal(self, *arguments):
        status, printed, complaint = self.run(f"--output={self.output}", *arguments)
        assert (status, printed) == (1, "")
        assert not self.output.exists()
        return complaint

    def set_attention_rows(self, *changes):
        """Each row is a plain CPU row with these fields changed; None removes one."""
        plain = {
            "kernel": '"cpu"',
            "targets": '["avx2"]',
            "types": '{ input = ["e4m3", "bf16"] }',
            "scales": '["no_scale", "blockscale"]',
            "tile": "{ queries = 192, keys = 128 }",
        }
        lines = []
        for change in changes:
            lines.append("[[row]]")
            lines += [f"{name} = {value}" for name, value in (plain | change).items() if value]
        (self.tables / "attention.toml").write_text("\n".join(lines) + "\n")
        (self.tables / "attention_backward.toml").write_text("row = []")  # Its names begin alike.


@pytest.fixture
def generator(tmp_path, capsys):
    return Generator(shutil.copytree(TABLES, tmp_path / "tables"), tmp_path / "generated", capsys)
