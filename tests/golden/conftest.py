"""Golden outputs: results and public names of the first release, which a refactoring must not change.

Inputs are the synthetic samples in ``tests/stored/version1``. After an intended change, regenerate the files
in ``expected/`` and review their diff:

    ETHOTAG_UPDATE_GOLDEN=1 pytest tests/golden
"""

import os
import shutil
from pathlib import Path

import pytest

EXPECTED_DIRECTORY = Path(__file__).parent / "expected"
STORED_DIRECTORY = Path(__file__).parents[1] / "stored/version1"


@pytest.fixture(scope="session")
def load_golden():
    """`load_golden(name, actual_lines)` returns a golden file's lines, after rewriting it in update mode."""

    def load_lines(name, actual_lines):
        path = EXPECTED_DIRECTORY / name
        if os.environ.get("ETHOTAG_UPDATE_GOLDEN"):
            path.write_text("".join(f"{line}\n" for line in actual_lines), "utf-8", newline="\n")
        expected_lines = path.read_text("utf-8").splitlines()
        assert expected_lines, f"{path} is empty"
        return expected_lines

    return load_lines


@pytest.fixture
def stored_inputs(tmp_path, monkeypatch):
    """Change to a copy of the stored samples, in which the gateway's model is also ``model.onnx``."""
    directory = shutil.copytree(STORED_DIRECTORY, tmp_path / "inputs")
    (model_path,) = directory.glob("gateway/slots/*.onnx")
    shutil.copy(model_path, directory / "model.onnx")
    monkeypatch.chdir(directory)
