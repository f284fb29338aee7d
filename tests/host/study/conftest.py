import pytest

from .helpers import StudyDirectory


@pytest.fixture
def directory(tmp_path):
    return StudyDirectory(tmp_path)
