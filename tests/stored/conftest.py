import shutil
from pathlib import Path

import pytest


@pytest.fixture
def stored(tmp_path):
    """A writable copy of the version 1 samples."""
    return shutil.copytree(Path(__file__).parent / "version1", tmp_path / "stored")


@pytest.fixture
def model(stored):
    """The path of the stored gateway's active model."""
    (path,) = stored.glob("gateway/slots/*.onnx")
    return path
