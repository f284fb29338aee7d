from contextlib import closing

import pytest

from ethotag.edge.onnx_io import session
from ethotag.host.gateway.service import watchdog


@pytest.mark.parametrize(
    ("frame_paths", "expected_sha256"),
    [
        ([], None),
        (["/lib/onnxruntime/capi/collection.py", "/app/main.py"], "abc"),
        ([session.__file__], "abc"),
        (["/lib/selectors.py", session.__file__], None),
        (["/home/onnxruntime-tests/lib/selectors.py"], None),
    ],
)
def test_watchdog_attributes_crash_by_innermost_frame(tmp_path, monkeypatch, frame_paths, expected_sha256):
    for name in ("enable", "disable", "cancel_dump_traceback_later"):  # pytest uses the fault handler too.
        monkeypatch.setattr(watchdog.faulthandler, name, lambda *_: None)
    frames = "".join(f'  File "{path}", line 1 in run\n' for path in frame_paths)
    (tmp_path / "crash.txt").write_text(f"abc\nThread 0x1 (most recent call first):\n{frames}")
    with closing(watchdog.Watchdog(tmp_path)) as instance:
        assert instance.crashed_model_sha256 == expected_sha256
