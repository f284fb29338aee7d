import pytest

from ethotag.firmware_sim import demo_herd
from ethotag.firmware_sim.herd import demo


@pytest.mark.parametrize("name", ["predictions.csv", "report/report.html"])
def test_demo_herd_with_unrecorded_result_uses_next_default_directory(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # The real data set takes seconds to generate, and its content does not matter here.
    monkeypatch.setattr(demo, "_write_demo_dataset", lambda path: (path / "study.toml").write_text("#"))
    directory = demo_herd().parent
    assert demo_herd().parent == directory
    (directory / name).parent.mkdir(exist_ok=True)
    (directory / name).write_text("edited")
    assert demo_herd().parent.name == "ethotag-demo-2"
    assert (directory / name).read_text() == "edited"
