import pytest

from ethotag.host.logs.settings import LogSettings
from ethotag.host.logs.tabular import line_blocks

from .helpers import open_single_log, read_all


@pytest.fixture(scope="module")
def write_log(tmp_path_factory):
    path = tmp_path_factory.mktemp("logs") / "log"

    def write(content):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture(scope="module")
def read(write_log):
    return lambda content, **settings: read_all(open_single_log(write_log(content), LogSettings(**settings)))


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(line_blocks, "BLOCK_BYTES", 7001)
    monkeypatch.setattr(line_blocks, "_FIRST_BLOCK_BYTES", 1000)
