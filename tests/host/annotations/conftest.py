import pytest

from ethotag.host.annotations.registry import read_annotations
from ethotag.host.annotations.settings import AnnotationSettings


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("annotations") / "labels"


@pytest.fixture(scope="module")
def read(path):
    def read(content, **settings):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_annotations(path, AnnotationSettings(**settings))

    return read


@pytest.fixture
def read_real(data):
    return lambda name, **settings: read_annotations(
        data / "annotations" / name, AnnotationSettings(**settings)
    )
