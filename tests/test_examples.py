"""Every example runs as it stands."""

import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = sorted((Path(__file__).parents[1] / "examples").glob("*.py"))


def _case(path):
    return pytest.param(path, id=path.stem, marks=[pytest.mark.gpu] * ("Needs an NVIDIA GPU" in path.read_text()))


@pytest.mark.parametrize("path", [_case(path) for path in EXAMPLES])
def test_an_example_runs(path, tmp_path):
    done = subprocess.run([sys.executable, path], capture_output=True, text=True, cwd=tmp_path, check=False)
    assert done.returncode == 0, done.stderr
    assert done.stdout
    assert "Warning" not in done.stderr
